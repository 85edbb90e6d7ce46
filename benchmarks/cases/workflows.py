"""The workflows from files to files, and the functions around them."""

from scipy import special

from benchmarks.cases.case import OUTPUT_PATH, Arguments, Case, describe_size
from benchmarks.references import CALL_BASELINE, Baseline, make_noise_baseline, make_read_baseline
from gpuinvariants import defaults
from tests.compare import read_csv_rows

SEASON_TAXON_COUNT = 6
BENCH_DISTINCT_STACK_COUNT = 4


def make_file_case(path, arguments, check):
    return Case(arguments, check, make_read_baseline(path), describe_size(path))


def has_all_particles(inputs, result_directory):
    return len(read_csv_rows(result_directory / "particles.csv")) == inputs.particle_count > 0


def has_all_hours(inputs, directory):
    return len(read_csv_rows(directory / "hourly.csv")) >= SEASON_TAXON_COUNT * inputs.season_sample_count


def make_interval_case(inputs):
    count = inputs.choose(10, 100_000)
    return Case(
        Arguments(count),
        lambda limits: abs(special.gammainc(count + 1, limits) @ [-1, 1] - 0.95) < 1e-6,
        Baseline("two quantiles of SciPy's", lambda: special.gammaincinv(count + 1, [0.025, 0.975])),
        f"a count of {count:,}",
    )


def make_bench_case(_):
    """The command times the full size."""
    shape = (12, 200, 200)
    return Case(
        Arguments(stacks=4, shape=shape),
        lambda timings: timings["cpu"]["elapsed, ms a stack"] > 0,
        make_noise_baseline((BENCH_DISTINCT_STACK_COUNT, *shape)),
        f"4 of {describe_size(shape)}",
    )


def make_demo_case(_):
    return Case(
        Arguments(OUTPUT_PATH),
        lambda result: result.run["counts"]["Betula"] > 0,
        make_noise_baseline((defaults.DEFAULT_SIMULATED_STACK_COUNT, *defaults.MONITOR_SHAPE)),
        "the defaults",
    )


CASES = {
    "analyze": lambda inputs: make_file_case(
        inputs.sample,
        Arguments(inputs.sample, OUTPUT_PATH, model=inputs.model),
        lambda result: has_all_particles(inputs, result.folder),
    ),
    "monitor": lambda inputs: make_file_case(
        inputs.inbox,
        Arguments(inputs.inbox, OUTPUT_PATH, model=inputs.model, once=True, settle=0),
        lambda directory: has_all_particles(inputs, directory / "sample"),
    ),
    "monitor_status": lambda inputs: Case(
        Arguments(inputs.monitor_output), lambda status: status["samples"] == 1, CALL_BASELINE, "one sample"
    ),
    "reclassify": lambda inputs: make_file_case(
        inputs.result,
        Arguments(inputs.model, inputs.result, OUTPUT_PATH),
        lambda result: has_all_particles(inputs, result.folder),
    ),
    "export": lambda inputs: make_file_case(
        inputs.sample,  # which it copies
        Arguments(inputs.result, "coco", OUTPUT_PATH),
        lambda directory: (directory / "annotations.json").read_text().count('"bbox"') == inputs.particle_count,
    ),
    "correct_files": lambda inputs: make_file_case(
        inputs.stack_file,
        Arguments(inputs.stack_file, OUTPUT_PATH, background=25),
        lambda paths: paths[0].stat().st_size > 4 * inputs.stack.data.size,
    ),
    "season": lambda inputs: make_file_case(
        inputs.season_results,
        Arguments(inputs.season_results, OUTPUT_PATH),
        lambda directory: has_all_hours(inputs, directory),
    ),
    "validate": lambda inputs: make_file_case(
        inputs.stack_file, Arguments(inputs.stack_file, model=inputs.model), lambda validation: validation.passed
    ),
    "read_error_rates": lambda inputs: make_file_case(
        inputs.evaluation_file, Arguments(inputs.evaluation_file), lambda rates: rates["Taxon 7"].recall == 0.8
    ),
    "count_interval": make_interval_case,
    "machine_info": lambda _: Case(Arguments("cpu"), lambda info: info["backend"] == "cpu", CALL_BASELINE, "the CPU"),
    "bench": make_bench_case,
    "demo": make_demo_case,
}
