"""Compiles the `.cu` files and launches their kernels, with the argument checks that CuPy lacks."""

import functools
import re
from importlib import resources
from typing import Any, NamedTuple

import cupy as cp
import numpy as np
from numpy.typing import DTypeLike

from gpuinvariants.types import Array

# Without fused multiply-adds, a vote falls into the same cell here as in NumPy.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")
WARP_SIZE = 32
BLOCK_SIZE = 256
FLOAT_BYTES = 4

# Small blocks spread a small launch over more multiprocessors.
_SMALL_BLOCK_SIZE = 64
_MAX_SMALL_LAUNCH_THREADS = 2**15

_C_TYPES: dict[np.dtype[Any], str] = {
    np.dtype(np.uint8): "u8",
    np.dtype(np.uint16): "u16",
    np.dtype(np.int32): "int",
    np.dtype(np.int64): "i64",
    np.dtype(np.float32): "float",
    np.dtype(np.float64): "double",
}
_DTYPES = {c_type: dtype for dtype, c_type in _C_TYPES.items()}
_KERNEL_PATTERN = re.compile(r"^KERNEL (\w+)\(([^)]*)\)", re.MULTILINE)
_PARAMETER_PATTERN = re.compile(r"(?:const\s+)?(\w+)(\*?)(?:\s+RESTRICT)?\s+(\w+)")


class Parameter(NamedTuple):
    name: str
    c_type: str
    is_pointer: bool


@functools.cache
def read_source(module: str, pixel_type: str = "float") -> str:
    """Return a `.cu` file after the common header, with `Pixel` defined. CuPy's cache would miss an included header."""
    directory = resources.files(__package__)
    parts = [f'#line 1 "{name}"\n{(directory / name).read_text("utf-8")}' for name in ("common.cuh", f"{module}.cu")]
    return "\n".join([f"#define Pixel {pixel_type}", *parts])


def parse_signatures(source: str) -> dict[str, list[Parameter]]:
    """Return the parameters of each kernel in `source`."""
    return {
        kernel: [Parameter(name, c_type, bool(star)) for c_type, star, name in _PARAMETER_PATTERN.findall(parameters)]
        for kernel, parameters in _KERNEL_PATTERN.findall(source)
    }


@functools.cache
def _compile_module(module: str, pixel_type: str) -> Any:
    return cp.RawModule(code=read_source(module, pixel_type), options=COMPILER_OPTIONS)


@functools.cache
def _load_kernel(name: str, pixel_type: str) -> tuple[Any, list[Parameter]]:
    module, function = name.split(".")
    parameters = [
        parameter._replace(c_type=pixel_type) if parameter.c_type == "Pixel" else parameter
        for parameter in parse_signatures(read_source(module, pixel_type))[function]
    ]
    return _compile_module(module, pixel_type).get_function(function), parameters


def _convert_argument(kernel_name: str, parameter: Parameter, value: Any) -> Any:
    dtype = _DTYPES[parameter.c_type]
    if not parameter.is_pointer:
        return dtype.type(value)
    if not isinstance(value, cp.ndarray) or value.dtype != dtype:
        raise TypeError(f"Argument {parameter.name} of {kernel_name} must be a device array of {dtype}.")
    return value if value.flags.c_contiguous else cp.ascontiguousarray(value)


def allocate(shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """Return an uninitialized device array."""
    array: Array = cp.empty(shape, dtype)
    return array


def allocate_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    array: Array = cp.zeros(shape, dtype)
    return array


def divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def launch_blocks(
    name: str,
    block_count: int,
    /,
    *,
    block_size: int = BLOCK_SIZE,
    shared_bytes: int = 0,
    pixel_dtype: DTypeLike = np.float32,
    **arguments: object,
) -> None:
    """Launch the kernel "file.function" with `arguments` named as in its declaration.

    Scalars are cast to their declared types, and arrays must have theirs. `pixel_dtype` defines the type `Pixel`.
    """
    kernel, parameters = _load_kernel(name, _C_TYPES[np.dtype(pixel_dtype)])
    if arguments.keys() != {parameter.name for parameter in parameters}:
        raise TypeError(f"{name} takes {[parameter.name for parameter in parameters]}, not {list(arguments)}.")
    values = tuple(_convert_argument(name, parameter, arguments[parameter.name]) for parameter in parameters)
    if block_count:  # CuPy would run an empty grid as one block
        kernel((block_count,), (block_size,), values, shared_mem=shared_bytes)


def launch_threads(name: str, thread_count: int, /, **arguments: Any) -> None:
    """As `launch_blocks`, for a kernel with a `thread_count` parameter that works with any block size."""
    block_size = BLOCK_SIZE if thread_count > _MAX_SMALL_LAUNCH_THREADS else _SMALL_BLOCK_SIZE
    block_count = divide_rounding_up(thread_count, block_size)
    launch_blocks(name, block_count, block_size=block_size, thread_count=thread_count, **arguments)
