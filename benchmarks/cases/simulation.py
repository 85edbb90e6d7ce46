"""The simulators."""

import gpuinvariants as gi
from benchmarks.cases.case import OUTPUT_PATH, Arguments, Case, describe_size
from benchmarks.cases.inputs import SEED
from benchmarks.references import list_files, make_noise_baseline, make_write_baseline
from gpuinvariants.defaults import CONFOCAL_SHAPE, MONITOR_SHAPE


def make_field_case(shape):
    return Case(
        Arguments(SEED, grains=1, dust_particles=2, shape=shape),
        lambda result: result[0].shape == shape and len(result[1].radii) == 3,
        make_noise_baseline(shape),
        describe_size(shape),
    )


def make_grain_case(inputs, simulate):
    taxon = inputs.choose("Urtica", "Poaceae")
    shape = simulate(taxon, SEED).shape
    return Case(
        Arguments(taxon, SEED),
        lambda grey: grey.shape == shape and grey.std() > 5,
        make_noise_baseline(shape),
        f"{taxon}, {describe_size(shape)}",
    )


def make_directory_case(inputs, expected_directory, **keywords):
    """`expected_directory` holds files of the same number and size."""
    paths = [path for path in list_files(expected_directory) if path.suffix == ".tif"]
    return Case(
        Arguments(OUTPUT_PATH, seed=SEED, **keywords),
        lambda directory: len(list(directory.rglob("*.tif"))) == len(paths),
        make_write_baseline(inputs.root / "bytes", sum(path.stat().st_size for path in paths)),
        describe_size(expected_directory),
    )


CASES = {
    "simulate_stack": lambda inputs: make_field_case(inputs.choose((16, 300, 300), MONITOR_SHAPE)),
    "simulate_volume": lambda inputs: make_field_case(inputs.choose((60, 160, 160), CONFOCAL_SHAPE)),
    "simulate_grain": lambda inputs: make_grain_case(inputs, gi.simulate_grain),
    "simulate_confocal_grain": lambda inputs: make_grain_case(inputs, gi.simulate_confocal_grain),
    "simulate_sample": lambda inputs: make_directory_case(
        inputs, inputs.stack_file, stacks=1, shape=inputs.stack.shape, grains=3, dust=0
    ),
    "simulate_grains": lambda inputs: make_directory_case(inputs, inputs.grains, each=inputs.grains_per_taxon),
}
