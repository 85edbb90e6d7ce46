"""Every kernel, through its own launcher, against its NumPy reference."""

import inspect
from pathlib import Path

import numpy as np
import pytest
from gpuinvariants.kernels import loader

from gpuinvariants import cpu_fallback, kernels
from gpuinvariants.backend import to_host
from gpuinvariants.operations import CudaRuntime, Operations
from tests.compare import compute_relative_error
from tests.cuda_on_cpu.device import device
from tests.kernels import cases

MODULES = sorted(path.stem for path in Path(kernels.__file__).parent.glob("*.cu"))


def to_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def list_methods(protocol):
    return {name for name in vars(protocol) if not name.startswith("_")}


def transfer_argument(value, cuda):
    if isinstance(value, list):
        return [transfer_argument(member, cuda) for member in value]
    return cuda.transfer_array(value) if isinstance(value, np.ndarray) else value


def check_against_reference(name, cuda):
    for arguments in getattr(cases, name)():
        expected_arrays = to_tuple(getattr(cpu_fallback, name)(*arguments))
        device_arguments = [transfer_argument(value, cuda) for value in arguments]
        actual_arrays = to_host(*to_tuple(getattr(kernels, name)(*device_arguments)))
        if name == "compress_windows":
            assert actual_arrays[1].sum() <= expected_arrays[1].sum()
            expected_arrays = cases.decode_windows(arguments, *expected_arrays)
            actual_arrays = cases.decode_windows(arguments, *actual_arrays)
        for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
            assert actual.dtype == expected.dtype
            if expected.dtype.kind == "f":
                assert compute_relative_error(actual, expected) < 1e-4
            else:
                np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("name", cpu_fallback.__all__)
def test_kernel_matches_reference(name, is_reversed, cuda):
    device.is_reversed = is_reversed
    with cuda.xp.cuda.using_allocator(None):  # compute-sanitizer cannot see the ends of arrays within a pool
        check_against_reference(name, cuda)


def test_both_backends_implement_the_protocol():
    assert set(cpu_fallback.__all__) == list_methods(Operations)
    assert set(kernels.__all__) == list_methods(Operations) | list_methods(CudaRuntime)
    for name in cpu_fallback.__all__:
        assert str(inspect.signature(getattr(kernels, name))) == str(inspect.signature(getattr(cpu_fallback, name)))


def test_cases_launch_every_kernel(cuda, emulator):
    emulator.launched_kernels.clear()
    for name in cpu_fallback.__all__:
        check_against_reference(name, cuda)
    declared = {kernel for module in MODULES for kernel in loader.parse_signatures(loader.read_source(module))}
    assert emulator.launched_kernels == declared


PLANTED_BUGS = {
    "no barrier": ("find_closed_paths", "= best_move;\n        __syncthreads();", "= best_move;", AssertionError),
    "no second barrier": (
        "compute_l1_distances",
        "+= tile_sum;\n        __syncthreads();",
        "+= tile_sum;",
        AssertionError,
    ),
    "one thread too many": ("bin_layers", "index >= thread_count", "index > thread_count", IndexError),
    "off by one": ("blur_patches", "length - 1 - position", "length - position", AssertionError),
    "uninitialized shared memory": ("project_profile", "sums[bin * blockDim.x] = 0;", ";", AssertionError),
    "unwritten output": (
        "compute_fourier_magnitudes",
        "if (first_term + term <",
        "if (index && first_term + term <",
        AssertionError,
    ),
}


@pytest.mark.parametrize(("name", "correct", "faulty", "error_type"), PLANTED_BUGS.values(), ids=PLANTED_BUGS)
def test_planted_bug_is_detected(name, correct, faulty, error_type, cuda, emulator, monkeypatch):
    read_original = loader.read_source
    assert any(correct in read_original(module) for module in MODULES)
    monkeypatch.setattr(loader, "read_source", lambda *arguments: read_original(*arguments).replace(correct, faulty))
    for cached_function in ("_load_kernel", "_compile_module"):
        monkeypatch.setattr(loader, cached_function, getattr(loader, cached_function).__wrapped__)
    with pytest.raises(error_type):
        check_against_reference(name, cuda)


def test_wrong_arguments_are_rejected(cuda, emulator):
    stack = cuda.xp.zeros((1, 4, 4), np.float32)
    with pytest.raises(TypeError, match=r"centres .* float32"):
        kernels.cut_patches(stack, (1, 1, 1), cuda.xp.zeros((1, 3), np.float64), stack[0, 0, :1], 2)
    with pytest.raises(TypeError, match="unit_weight"):
        loader.launch_threads("resample.blur_axis", 16, patches=stack, blurred=stack, length=4, stride=1, radius=1)
    kernel, _ = loader._load_kernel("resample.blur_axis", "float")
    with pytest.raises(TypeError, match="takes"):  # Python's numbers arrive as 64 bits
        kernel((1,), (16,), (16, stack, stack, 4, 1, 1, 1.0))
