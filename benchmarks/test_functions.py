"""Runs the tables of `cases/`: every public function, on a small and a large input, beside a peer or a baseline."""

import operator

import pytest

import gpuinvariants as gi
from benchmarks.cases import CASES_BY_SECTION
from benchmarks.cases.case import OUTPUT_PATH, describe_size
from benchmarks.references import Peer
from gpuinvariants.backend import is_device_array

SECTIONS_BY_NAME = {name: section for section, cases in CASES_BY_SECTION.items() for name in cases}
SINGLE_SIZES = {
    "bench": "small",
    "demo": "large",
    "machine_info": "small",
    "monitor_status": "small",
    "register_descriptor": "small",
}
# These take volumes and particles on either backend.
DEVICE_NAMES = {
    *("all_in_focus", "remove_background", "FlatField.apply", "merge_exposures", "optical_section", "deconvolve"),
    *("haar.two_point", "haar.three_point", "haar.n_point", "haar.co_occurrence", "haar.voxel_features"),
    *("detect_spheres (threshold)", "sphere_votes"),
}
# These write their result, so their check receives the output path.
WRITER_NAMES = {"monitor", "save_model", "season", "simulate_grains", "simulate_sample"}


def list_parameters():
    """Return the (name, size, backend) of each run, in the order of the tables."""
    parameters = []
    for name in SECTIONS_BY_NAME:
        backends = ["cuda"] if name == "validate" else ["cpu", "cuda"] if name in DEVICE_NAMES else ["cpu"]
        sizes = [SINGLE_SIZES[name]] if name in SINGLE_SIZES else ["small", "large"]
        parameters += [(name, size, backend) for size in sizes for backend in backends]
    return parameters


def transfer_argument(value, backend):
    if isinstance(value, list):
        return [transfer_argument(item, backend) for item in value]
    return value.to(backend) if isinstance(value, gi.Volume) else value


def download_result(result):
    values = result.grey if isinstance(result, gi.Volume) else result
    return gi.to_host(values)[0] if is_device_array(values) else values


@pytest.mark.parametrize(("name", "size", "backend"), list_parameters(), indirect=["backend"])
def test_function(name, backend, inputs, output_paths, time_workload):
    section = SECTIONS_BY_NAME[name]
    case = CASES_BY_SECTION[section][name](inputs)
    function_name, separator, variant = name.partition(" ")
    function = operator.attrgetter(function_name)(gi)
    arguments = transfer_argument(list(case.arguments.positional), backend)

    def run():
        output_path = next(output_paths) if any(value is OUTPUT_PATH for value in arguments) else None
        result = function(
            *(output_path if value is OUTPUT_PATH else value for value in arguments), **case.arguments.keywords
        )
        return output_path if name in WRITER_NAMES else case.select(result)

    time_workload(
        f"`{function_name}`{separator}{variant}, {case.size or describe_size(case.arguments.positional[0])}",
        run,
        lambda result: case.check(download_result(result)),
        # The host's baseline is no floor for a GPU.
        reference=case.reference if backend.name == "cpu" or isinstance(case.reference, Peer) else None,
        rounds=None,
        section=section,
    )
