"""Vectors of floats for kernels. LLVM does not vectorise loops as short as an embedding by itself.

A vector starts at an index of an array and runs along its last axis, which must be contiguous. Lanes beyond
the end of that axis are read as zero and not written. An array of int16 holds bfloat16.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8
_FLOATS, _INTEGERS = (ir.VectorType(each, LANES) for each in (ir.FloatType(), ir.IntType(32)))
_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}


class _Vector(types.Type):
    """LANES values of float32. It has + - * / with itself and with numbers."""


_VECTOR = _Vector("vector")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(0))


def _first(builder: Any, count: Any) -> Any:
    limits = _broadcast(builder, builder.trunc(count, ir.IntType(32)))
    return builder.icmp_signed("<", _INTEGERS(list(range(LANES))), limits)


def _vectors(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        value if kind == _VECTOR else _broadcast(builder, context.cast(builder, value, kind, types.float32))
        for value, kind in zip(arguments, signature.args, strict=True)
    ]


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments, **options
    )


def _define_operator(function: Any, instruction: str) -> None:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(
            *_vectors(context, builder, signature, arguments), flags=["contract"]
        )

    type_callable(function)(lambda _: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *kinds)(lower)


for _name, _instruction in _ARITHMETIC.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, given: emit(
        builder, *_vectors(context, builder, signature, given)
    )


@intrinsic
def splat(_: Any, number: Any) -> Any:
    return _VECTOR(number), _lanewise(lambda _, x: x)


@intrinsic
def total(_: Any, x: Any) -> Any:
    """The sum of the lanes."""

    def emit(builder: Any, x: Any) -> Any:
        name, zero = f"vector.reduce.fadd.v{LANES}f32", ir.FloatType()(-0.0)
        return _call(builder, name, ir.FloatType(), zero, x, fastmath=["reassoc"])

    return types.float32(x), _lanewise(emit)


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return _VECTOR(x), _lanewise(lambda builder, x: _call(builder, f"sqrt.v{LANES}f32", _FLOATS, x))


def _maximum(builder: Any, x: Any, least: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, least), least, x)


@intrinsic
def maximum(_: Any, x: Any, least: Any) -> Any:
    """A NaN in `x` stays one."""
    return _VECTOR(x, least), _lanewise(_maximum)


@intrinsic
def where_positive(_: Any, test: Any, x: Any) -> Any:
    """`x` where `test` is above zero, and elsewhere zero."""
    zero = _FLOATS(0.0)
    return _VECTOR(test, x), _lanewise(lambda b, test, x: b.select(b.fcmp_ordered(">", test, zero), x, zero))


@intrinsic
def exp(_: Any, x: Any) -> Any:
    """Of values up to 0: a power of two, times a Taylor series. It is 0 from about -87.7 down."""

    def emit(builder: Any, x: Any) -> Any:
        twos = builder.fmul(_maximum(builder, x, _FLOATS(-88.0)), _FLOATS(1 / math.log(2)))
        whole = _call(builder, f"rint.v{LANES}f32", _FLOATS, twos)
        rest, series = builder.fsub(twos, whole), _FLOATS(0.0)
        for power in range(6, -1, -1):
            term = _FLOATS(math.log(2) ** power / math.factorial(power))
            series = _call(builder, f"fmuladd.v{LANES}f32", _FLOATS, series, rest, term)
        exponent = builder.add(builder.fptosi(whole, _INTEGERS), _INTEGERS(127))
        return builder.fmul(series, builder.bitcast(builder.shl(exponent, _INTEGERS(23)), _FLOATS))

    return _VECTOR(x), _lanewise(emit)


class _Place:
    """A vector's address in an array, and how many values its axis has from there on."""

    def __init__(self, context: Any, builder: Any, kinds: Any, values: Any) -> None:
        array, unpack = context.make_array(kinds[0])(context, builder, values[0]), cgutils.unpack_tuple
        given = zip(unpack(builder, values[1]), kinds[1], strict=True)
        *leading, last = (context.cast(builder, value, kind, types.intp) for value, kind in given)
        self.builder, self.dtype, self.data, self.step = builder, kinds[0].dtype, array.data, None
        for index, self.step in zip(leading, unpack(builder, array.strides), strict=False):
            self.move(builder.mul(index, self.step))
        self.data, self.left = (
            builder.gep(self.data, [last]),
            builder.sub(unpack(builder, array.shape)[-1], last),
        )
        self.stored = ir.VectorType(context.get_data_type(self.dtype), LANES)
        self.suffix = f"v{LANES}{'f' if self.dtype == types.float32 else 'i'}{self.dtype.bitwidth}.p0"

    def move(self, size: Any) -> None:
        start = self.builder.bitcast(self.data, cgutils.voidptr_t)
        self.data = self.builder.bitcast(self.builder.gep(start, [size]), self.data.type)

    def load(self) -> Any:
        builder, found = self.builder, cgutils.alloca_once(self.builder, self.stored)
        self._either(
            lambda at: builder.store(builder.load(at, align=1), found),
            lambda *at: builder.store(
                _call(builder, f"masked.load.{self.suffix}", self.stored, *at, self.stored(None)), found
            ),
        )
        x = builder.load(found)
        if self.dtype == types.int16:
            return builder.bitcast(builder.shl(builder.zext(x, _INTEGERS), _INTEGERS(16)), _FLOATS)
        return x if self.dtype == types.float32 else builder.uitofp(x, _FLOATS)

    def store(self, x: Any) -> None:
        builder = self.builder
        if self.dtype == types.int16:
            rounded = builder.add(builder.bitcast(x, _INTEGERS), _INTEGERS(0x8000))
            x = builder.trunc(builder.lshr(rounded, _INTEGERS(16)), self.stored)
        self._either(
            lambda at: builder.store(x, at, align=1),
            lambda *at: _call(builder, f"masked.store.{self.suffix}", ir.VoidType(), x, *at),
        )

    def _either(self, whole: Callable[..., Any], masked: Callable[..., Any]) -> None:
        builder = self.builder
        at = builder.bitcast(self.data, self.stored.as_pointer())
        with builder.if_else(builder.icmp_signed(">=", self.left, self.left.type(LANES))) as (
            then,
            otherwise,
        ):
            with then:
                whole(at)
            with otherwise:
                masked(at, ir.IntType(32)(1), _first(builder, self.left))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    return _VECTOR(array, index), lambda context, builder, sig, given: _Place(
        context, builder, sig.args, given
    ).load()


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """One value of an array that is not bfloat16. Unlike indexing, it spends nothing on negative indices."""
    return array.dtype(array, index), lambda context, builder, sig, given: builder.load(
        _Place(context, builder, sig.args, given).data
    )


@intrinsic
def first_lanes(_: Any, x: Any, count: Any) -> Any:
    """With zeros in the others."""
    return _VECTOR(x, types.intp), lambda _, builder, __, given: builder.select(
        _first(builder, given[1]), given[0], _FLOATS(0.0)
    )


def _storing(adding: bool) -> Any:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        place = _Place(context, builder, signature.args, given)
        place.store(builder.fadd(place.load(), given[2], flags=["contract"]) if adding else given[2])
        return context.get_dummy_value()

    return intrinsic(lambda _, array, index, x: (types.none(array, index, _VECTOR), emit))


store, add_to = _storing(False), _storing(True)


@intrinsic
def transpose(_: Any, source: Any, source_index: Any, target: Any, target_index: Any) -> Any:
    """A square of LANES rows, which both matrices must have from their index on."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        here, there = (_Place(context, builder, signature.args[n:], given[n:]) for n in (0, 2))
        rows, half = [], LANES // 2
        for _ in range(LANES):
            rows.append(here.load())
            here.move(here.step)
        zips = [_INTEGERS([start + n // 2 + LANES * (n % 2) for n in range(LANES)]) for start in (0, half)]
        for _ in range(half.bit_length()):
            rows = [
                builder.shuffle_vector(rows[n], rows[n + half], each) for n in range(half) for each in zips
            ]
        for row in rows:
            there.store(row)
            there.move(there.step)
        return context.get_dummy_value()

    return types.none(source, source_index, target, target_index), emit
