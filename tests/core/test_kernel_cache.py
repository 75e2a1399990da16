"""numba's cache must notice a change to anything that a kernel imports, and to nothing else."""

import subprocess
import sys

import pytest

from autoctr_cli.core.kernel_inputs import inputs_digest

LIBRARY = """
import numpy as np
from autoctr_cli.core.compiled import compiled

SCALE = 2
OFFSET = 30
THROUGH_MODULE = 400
TABLE = np.array([0, 5000])
UNUSED = 7

@compiled
def helper(x):
    return x + OFFSET
"""
INTRINSICS = """
from numba import types
from numba.extending import intrinsic

@intrinsic
def constant(_):
    return types.int64(), lambda context, *_: context.get_constant(types.int64, 60000)
"""
KERNEL = """
import library
from autoctr_cli.core.compiled import compiled
from intrinsics import constant
from library import SCALE, TABLE, helper

@compiled
def kernel(x):
    return helper(x * SCALE) + library.THROUGH_MODULE + TABLE[x] + constant()
"""
RUN = "from kernel import kernel; print(kernel(1), sum(kernel.stats.cache_misses.values()))"


@pytest.fixture
def sources(tmp_path):
    for name, text in {"library": LIBRARY, "intrinsics": INTRINSICS, "kernel": KERNEL}.items():
        (tmp_path / f"{name}.py").write_text(text)
    return tmp_path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_an_upgrade_compiles_again_only_if_it_changes_the_kernel(sources):
    def result_and_compilations():
        output = subprocess.check_output([sys.executable, "-B", "-c", RUN], cwd=sources)
        return tuple(map(int, output.split()))

    assert result_and_compilations() == (65432, 1)
    edit(sources / "library.py", "UNUSED = 7", "UNUSED = 8\n\n")
    assert result_and_compilations() == (65432, 0)
    edit(sources / "library.py", "OFFSET = 30", "OFFSET = 90")
    assert result_and_compilations() == (65492, 1)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("library.py", "SCALE = 2", "SCALE = 2.0"),
        ("library.py", "THROUGH_MODULE = 400", "THROUGH_MODULE = 500"),
        ("library.py", "5000", "5001"),
        ("library.py", "x + OFFSET", "x - OFFSET"),
        ("intrinsics.py", "60000", "70000"),
    ],
)
def test_the_digest_follows_each_kind_of_import(sources, monkeypatch, file, old, new):
    def digest():
        try:
            return inputs_digest(__import__("kernel").kernel)
        finally:
            for name in ("kernel", "library", "intrinsics"):
                sys.modules.pop(name, None)

    monkeypatch.syspath_prepend(sources)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    before = digest()
    assert digest() == before
    edit(sources / file, old, new)
    assert digest() != before
