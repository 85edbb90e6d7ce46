"""NVRTC builds every kernel, with no GPU or driver."""

import re

import pytest
from cupy_backends.cuda.libs import nvrtc
from gpuinvariants.kernels import loader

from tests.kernels.test_reference import MODULES


def compile_with_nvrtc(source, architecture):
    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*loader.COMPILER_OPTIONS, f"-arch={architecture}", "--ptxas-options=-v"])
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)) from None
    return nvrtc.getProgramLog(program)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("module", MODULES)
def test_compiles_without_spills(module, architecture, record_property):
    for pixel_type in ("u8", "u16", "float") if "const Pixel" in loader.read_source(module) else ("float",):
        source = loader.read_source(module, pixel_type)
        reports = re.findall(
            r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) reg",
            compile_with_nvrtc(source, architecture),
            re.S,
        )
        assert {name for name, _, _ in reports} == set(loader.parse_signatures(source))
        for name, spilled_bytes, registers in reports:
            record_property(f"{name}<{pixel_type}> registers", int(registers))
            assert int(spilled_bytes) == 0


def test_host_only_code_fails_to_compile():
    with pytest.raises(AssertionError, match="std"):
        compile_with_nvrtc(
            loader.read_source("binning").replace("float sum = 0;", "float sum = std::abs(0.f);"), "sm_90"
        )
