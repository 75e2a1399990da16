"""Explicit vectors of floats for numba kernels. LLVM does not vectorise loops as short as an embedding.

A vector holds `LANES` float32 values, and has + - * / with other vectors and with numbers. `load` and `store`
move one from and to an index of an array, along the array's last axis, which must be contiguous. Lanes beyond
the end of that axis are read as zero and are not written, so a loop needs no code for a remainder. An array
of int16 holds bfloat16, which they convert.

Example::

    @Kernel
    def double(x):
        for column in range(0, len(x), LANES):
            store(x, (column,), 2 * load(x, (column,)))

The operations are numba intrinsics, which only a kernel can call. Each is defined by a function that gets
numba's typing context, which the kernel does not pass, and the types of the arguments. It returns a signature
and a function that emits the LLVM instructions.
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

_INT32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(_INT32, LANES)
_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}  # by Python's operator

# The layout of a float32. A bfloat16 is its upper half.
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_BF16_SHIFT = 16
_BF16_HALF_UNIT = 0x8000  # adding this before the lower half is cut off rounds to the nearest

_MIN_EXP_ARGUMENT = -88.0  # its power of two has an exponent field of zero, and so is 0
_EXP_DEGREE = 6  # of the Taylor series, which is enough for float32


def round_up(size: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is at least `size`. This is for use outside kernels."""
    return -(-size // multiple) * multiple


class _Vector(types.Type):
    """The numba type of a vector."""


_VECTOR = _Vector("vector")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _broadcast(builder: Any, value: Any) -> Any:
    """Emit a vector that has a scalar in every lane."""
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, _INTEGERS(0))


def _first_lanes_mask(builder: Any, count: Any) -> Any:
    """Emit a vector of booleans that is true in the first `count` lanes."""
    limits = _broadcast(builder, builder.trunc(count, _INT32))
    return builder.icmp_signed("<", _INTEGERS(list(range(LANES))), limits)


def _as_vectors(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Emit the arguments as vectors, broadcasting those that are numbers."""
    return [
        value if kind == _VECTOR else _broadcast(builder, context.cast(builder, value, kind, types.float32))
        for value, kind in zip(arguments, signature.args, strict=True)
    ]


def _call_llvm(builder: Any, name: str, result_type: Any, *arguments: Any, **options: Any) -> Any:
    """Emit a call of the LLVM intrinsic `llvm.<name>`."""
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}")
    return builder.call(function, arguments, **options)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return numba's code generator for `emit(builder, *vectors)`, which gets every argument as a vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *_as_vectors(context, builder, signature, arguments))

    return generate


def _define_operator(function: Any, instruction: str) -> None:
    """Make a Python operator work between two vectors, and between a vector and a number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = _as_vectors(context, builder, signature, arguments)
        # The flag lets LLVM merge a product and a sum into one fused multiply-add.
        return getattr(builder, instruction)(*operands, flags=["contract"])

    type_callable(function)(lambda _: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
    for operand_types in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *operand_types)(generate)


for _name, _instruction in _INSTRUCTIONS.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """Return a vector that has `number` in every lane."""
    return _VECTOR(number), _lanewise(lambda _, x: x)


@intrinsic
def total(_: Any, x: Any) -> Any:
    """Return the sum of a vector's lanes as a float32."""

    def emit(builder: Any, x: Any) -> Any:
        start = ir.FloatType()(-0.0)
        name = f"vector.reduce.fadd.v{LANES}f32"
        return _call_llvm(builder, name, ir.FloatType(), start, x, fastmath=["reassoc"])

    return types.float32(x), _lanewise(emit)


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    """Return the square root of each lane."""
    return _VECTOR(x), _lanewise(lambda builder, x: _call_llvm(builder, f"sqrt.v{LANES}f32", _FLOATS, x))


def _emit_maximum(builder: Any, x: Any, least: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, least), least, x)


@intrinsic
def maximum(_: Any, x: Any, least: Any) -> Any:
    """Return the larger of `x` and `least` in each lane. A NaN in `x` stays one, so that divergence shows."""
    return _VECTOR(x, least), _lanewise(_emit_maximum)


@intrinsic
def where_positive(_: Any, test: Any, x: Any) -> Any:
    """Return `x` in the lanes where `test` is above zero, and zero in the others."""

    def emit(builder: Any, test: Any, x: Any) -> Any:
        zero = _FLOATS(0.0)
        return builder.select(builder.fcmp_ordered(">", test, zero), x, zero)

    return _VECTOR(test, x), _lanewise(emit)


@intrinsic
def first_lanes(_: Any, x: Any, count: Any) -> Any:
    """Return `x` in the first `count` lanes, and zero in the others."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, lane_count = arguments
        return builder.select(_first_lanes_mask(builder, lane_count), vector, _FLOATS(0.0))

    return _VECTOR(x, types.intp), generate


@intrinsic
def exp(_: Any, x: Any) -> Any:
    """Return the exponential of each lane, for values up to 0. It is exactly 0 from about -87.7 down.

    With x / log(2) = n + r for a whole n, the result is 2^n times a Taylor series for 2^r.
    """

    def emit(builder: Any, x: Any) -> Any:
        bounded = _emit_maximum(builder, x, _FLOATS(_MIN_EXP_ARGUMENT))
        base_two = builder.fmul(bounded, _FLOATS(1 / math.log(2)))
        whole = _call_llvm(builder, f"rint.v{LANES}f32", _FLOATS, base_two)
        remainder = builder.fsub(base_two, whole)
        series = _FLOATS(0.0)
        for power in range(_EXP_DEGREE, -1, -1):
            coefficient = _FLOATS(math.log(2) ** power / math.factorial(power))
            series = _call_llvm(builder, f"fmuladd.v{LANES}f32", _FLOATS, series, remainder, coefficient)
        exponent_field = builder.add(builder.fptosi(whole, _INTEGERS), _INTEGERS(_EXPONENT_BIAS))
        power_of_two = builder.bitcast(builder.shl(exponent_field, _INTEGERS(_MANTISSA_BITS)), _FLOATS)
        return builder.fmul(series, power_of_two)

    return _VECTOR(x), _lanewise(emit)


class _Address:
    """The address of an index in an array, with methods that emit the load and the store of a vector there.

    Args:
        context: numba's target context.
        builder: The builder of LLVM instructions.
        argument_types: The numba types of an intrinsic's arguments, beginning with an array and an index.
        arguments: The LLVM values of those arguments.
    """

    def __init__(self, context: Any, builder: Any, argument_types: Any, arguments: Any) -> None:
        array_type, index_type = argument_types[:2]
        array = context.make_array(array_type)(context, builder, arguments[0])
        index = zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True)
        *leading, last = (context.cast(builder, value, kind, types.intp) for value, kind in index)
        self._builder = builder
        self._dtype = array_type.dtype
        self._strides = cgutils.unpack_tuple(builder, array.strides)
        self.pointer = array.data
        for position, stride in zip(leading, self._strides, strict=False):
            self._advance(builder.mul(position, stride))
        self.pointer = builder.gep(self.pointer, [last])
        self._values_left = builder.sub(cgutils.unpack_tuple(builder, array.shape)[-1], last)
        self._stored_type = ir.VectorType(context.get_data_type(self._dtype), LANES)
        letter = "f" if self._dtype == types.float32 else "i"
        self._intrinsic_suffix = f"v{LANES}{letter}{self._dtype.bitwidth}.p0"

    def next_row(self) -> None:
        """Move to the same column of the next row."""
        self._advance(self._strides[-2])

    def load(self) -> Any:
        """Emit a load of a vector, converted to float32 from bfloat16 or from unsigned integers."""
        builder = self._builder
        result = cgutils.alloca_once(builder, self._stored_type)

        def load_whole(pointer: Any) -> None:
            builder.store(builder.load(pointer, align=1), result)

        def load_masked(*operands: Any) -> None:
            zeros = self._stored_type(None)
            name = f"masked.load.{self._intrinsic_suffix}"
            builder.store(_call_llvm(builder, name, self._stored_type, *operands, zeros), result)

        self._whole_or_masked(load_whole, load_masked)
        x = builder.load(result)
        if self._dtype == types.int16:
            return builder.bitcast(builder.shl(builder.zext(x, _INTEGERS), _INTEGERS(_BF16_SHIFT)), _FLOATS)
        return x if self._dtype == types.float32 else builder.uitofp(x, _FLOATS)

    def store(self, x: Any) -> None:
        """Emit a store of a vector, into an array of float32 or bfloat16."""
        builder = self._builder
        if self._dtype == types.int16:
            rounded = builder.add(builder.bitcast(x, _INTEGERS), _INTEGERS(_BF16_HALF_UNIT))
            x = builder.trunc(builder.lshr(rounded, _INTEGERS(_BF16_SHIFT)), self._stored_type)
        name = f"masked.store.{self._intrinsic_suffix}"
        self._whole_or_masked(
            lambda pointer: builder.store(x, pointer, align=1),
            lambda *operands: _call_llvm(builder, name, ir.VoidType(), x, *operands),
        )

    def _advance(self, byte_count: Any) -> None:
        builder = self._builder
        as_bytes = builder.bitcast(self.pointer, cgutils.voidptr_t)
        self.pointer = builder.bitcast(builder.gep(as_bytes, [byte_count]), self.pointer.type)

    def _whole_or_masked(self, whole: Callable[..., Any], masked: Callable[..., Any]) -> None:
        """Emit `whole(pointer)` if a whole vector fits, and else `masked(pointer, alignment, mask)`."""
        builder = self._builder
        pointer = builder.bitcast(self.pointer, self._stored_type.as_pointer())
        fits = builder.icmp_signed(">=", self._values_left, self._values_left.type(LANES))
        with builder.if_else(fits) as (then, otherwise):
            with then:
                whole(pointer)
            with otherwise:
                masked(pointer, _INT32(1), _first_lanes_mask(builder, self._values_left))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return the vector that starts at `index`, a tuple with an entry for each axis of the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _Address(context, builder, signature.args, arguments).load()

    return _VECTOR(array, index), generate


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """Return array[index], from an array that is not bfloat16, without numba's check for negative indices."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_Address(context, builder, signature.args, arguments).pointer)

    return array.dtype(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, x: Any) -> Any:
    """Write the vector `x` into the array, from `index` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _Address(context, builder, signature.args, arguments).store(arguments[2])
        return context.get_dummy_value()

    return types.none(array, index, _VECTOR), generate


@intrinsic
def add_to(_: Any, array: Any, index: Any, x: Any) -> Any:
    """Add the vector `x` to the array's values from `index` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _Address(context, builder, signature.args, arguments)
        address.store(builder.fadd(address.load(), arguments[2], flags=["contract"]))
        return context.get_dummy_value()

    return types.none(array, index, _VECTOR), generate


@intrinsic
def transpose(_: Any, source: Any, source_index: Any, target: Any, target_index: Any) -> Any:
    """Write the transpose of a square of `LANES` rows and columns of `source` into `target`.

    Both matrices must have that many rows from their index on.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source_address = _Address(context, builder, signature.args[:2], arguments[:2])
        target_address = _Address(context, builder, signature.args[2:], arguments[2:])
        rows = []
        for _ in range(LANES):
            rows.append(source_address.load())
            source_address.next_row()
        # Each round interleaves the lanes of row n with those of row n + half. log2(LANES) rounds transpose.
        half = LANES // 2
        interleavings = [
            _INTEGERS([start + lane // 2 + LANES * (lane % 2) for lane in range(LANES)])
            for start in (0, half)
        ]
        for _ in range(half.bit_length()):
            rows = [
                builder.shuffle_vector(rows[n], rows[n + half], interleaving)
                for n in range(half)
                for interleaving in interleavings
            ]
        for row in rows:
            target_address.store(row)
            target_address.next_row()
        return context.get_dummy_value()

    return types.none(source, source_index, target, target_index), generate
