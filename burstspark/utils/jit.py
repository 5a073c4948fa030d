"""Compilation options and caching for numba kernels."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np

# No fast-math: results are then the same on every processor, and infinite costs stay valid.
_JIT_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Functions that only kernels call compile faster without a Python wrapper. Python must never call them.
_INNER_JIT_OPTIONS: dict[str, Any] = {**_JIT_OPTIONS, "no_cpython_wrapper": True}
# Without reference counting, a function cannot allocate arrays.
_NO_REFCOUNT_JIT_OPTIONS: dict[str, Any] = {
    **_INNER_JIT_OPTIONS,
    "_nrt": False,
}
compile_inner_allocating = numba.njit(**_INNER_JIT_OPTIONS)
compile_inner = numba.njit(**_NO_REFCOUNT_JIT_OPTIONS)
compile_inline = numba.njit(**_NO_REFCOUNT_JIT_OPTIONS, forceinline=True)


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and cache the machine code if a cache directory is writable."""
    try:
        compiled: Any = numba.njit(cache=True, **_JIT_OPTIONS)(function)
        compiled._cache._impl.locator.ensure_cache_path()  # for a zipped package, numba does not check
    except RuntimeError, OSError:  # no writable directory, as on an executor with a read-only home
        return numba.njit(**_JIT_OPTIONS)(function)
    # numba's cache checks only the kernel's file, but the machine code also depends on sibling modules and this one.
    index = compiled._cache._cache_file
    index._source_stamp = (
        index._source_stamp,
        _hash_kernel_sources(Path(function.__code__.co_filename).parent),
    )
    return compiled


@cache
def _hash_kernel_sources(directory: Path) -> int:
    sources = [Path(__file__), *(sorted(directory.glob("*.py")) or [directory])]
    # In a zipped package, the nearest existing path is the archive.
    files = [next(path for path in (source, *source.parents) if path.exists()) for source in sources]
    return zlib.crc32(b"".join(file.read_bytes() for file in files if file.is_file()))


@compile_kernel
def copy_into_array(target: np.ndarray, values: np.ndarray) -> None:
    """`target[:] = values`, whose shape mismatch error takes numba seconds to compile."""
    for i in range(len(values)):
        target[i] = values[i]


@compile_kernel
def grow_array(values: np.ndarray) -> np.ndarray:
    """Copy `values` into an array of twice the length."""
    grown = np.empty(2 * len(values), values.dtype)
    for i in range(len(values)):
        grown[i] = values[i]
    return grown
