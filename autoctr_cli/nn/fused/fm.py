"""The factorisation-machine block in a `Program`."""

from typing import Any

import numpy as np

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.fused.mlp import read_fields
from autoctr_cli.nn.fused.program import Program, Sources, Value
from autoctr_cli.nn.fused.simd import LANES, add_to, load, splat, store, total


def fuse_fm(program: Program, machine: Any, sources: Sources, out: Value) -> None:
    def reader(fields: np.ndarray, of_fields: np.ndarray, extra: np.ndarray, of_extra: np.ndarray) -> None:
        sums = np.empty((program.rows, sources.width), np.float32)
        backward = _backward.bind(fields, of_fields, extra, of_extra, sums, out.grads)
        program.before([_forward.bind(fields, extra, sums, out.values)], [backward])

    read_fields(program, machine.project, sources, reader)


@Kernel
def _forward(fields: np.ndarray, extra: np.ndarray, sums: np.ndarray, out: np.ndarray) -> None:
    """Each embedding is multiplied with the sum of those before it."""
    for row in range(len(out)):
        value = splat(0)
        for at in range(0, sums.shape[1], LANES):
            earlier = load(extra, (row, 0, at)) if extra.shape[1] else splat(0)
            for field in range(fields.shape[1]):
                x = load(fields, (row, field, at))
                value, earlier = value + x * earlier, earlier + x
            store(sums, (row, at), earlier)
            value += earlier
        store(out, (row, 0), splat(total(value)))


@Kernel
def _backward(
    fields: np.ndarray,
    of_fields: np.ndarray,
    extra: np.ndarray,
    of_extra: np.ndarray,
    sums: np.ndarray,
    of_out: np.ndarray,
) -> None:
    for row in range(len(of_out)):
        grad = total(load(of_out, (row, 0)))
        for at in range(0, sums.shape[1], LANES):
            whole = load(sums, (row, at))
            for field in range(fields.shape[1]):
                add_to(of_fields, (row, field, at), grad * (whole - load(fields, (row, field, at)) + 1))
            if extra.shape[1]:
                store(of_extra, (row, 0, at), grad * (whole - load(extra, (row, 0, at)) + 1))
