"""run.json and particles.csv of a result directory."""

from pathlib import Path
from typing import cast

from gpuinvariants.io import schemas
from gpuinvariants.io.particle_table import read_particle_table
from gpuinvariants.io.records import create_read_error, decode_record, encode_record, read_record
from gpuinvariants.io.schemas import RUN_FILE_NAME, RUN_FORMAT, RUN_SUMMARY_FORMAT, RunRecord, RunSummary

_GENERATED_FILE_NAMES = {
    schemas.PARTICLES_FILE_NAME,
    schemas.CONCENTRATIONS_FILE_NAME,
    schemas.CROPS_FILE_NAME,
    schemas.REPORT_FILE_NAME,
    schemas.PERIODS_FILE_NAME,
    RUN_FILE_NAME,
}
_FILE_MANAGER_FILE_NAMES = {".DS_Store", "Thumbs.db"}

# The lists of stacks are nine tenths of run.json. They are written last, so that a summary need not read them.
# Format 1 lacks some keys of the summary, and is read whole.
_STACK_LIST_KEYS = ("inputs", "skipped")
_STACK_LIST_START = b',\n "inputs": ['
_SUMMARY_BYTE_COUNT = 2**15
_SUMMARY_KEY_MARKERS = [f'\n "{key}":'.encode() for key in RunSummary.__required_keys__]


def is_replaceable(directory: Path) -> bool:
    """Return whether `directory` holds a result and nothing else, such as labels or the user's files."""
    if not directory.is_dir():
        return False
    file_names = {path.name for path in directory.iterdir()} - _FILE_MANAGER_FILE_NAMES
    return RUN_FILE_NAME in file_names and file_names <= _GENERATED_FILE_NAMES


def read_run(result_directory: Path) -> RunRecord:
    run = read_record(RUN_FORMAT, result_directory / RUN_FILE_NAME)
    if RUN_FORMAT.version is not None:
        run["format"] = RUN_FORMAT.version
    return run


def read_run_summary(result_directory: Path) -> RunSummary:
    """Read run.json up to its lists of stacks, or all of it if its keys have another order."""
    path = result_directory / RUN_FILE_NAME
    try:
        with path.open("rb", buffering=0) as file:
            text = file.read(_SUMMARY_BYTE_COUNT)
            summary_text, separator, _ = text.partition(_STACK_LIST_START)
            has_summary = separator and all(marker in summary_text for marker in _SUMMARY_KEY_MARKERS)
            text = summary_text + b"}" if has_summary else text + file.read()
    except OSError as error:
        raise create_read_error(RUN_FORMAT, path, error) from error
    return decode_record(RUN_SUMMARY_FORMAT, text, path)


def encode_run(run: RunRecord) -> bytes:
    ordered_run = cast(RunRecord, dict(sorted(run.items(), key=lambda item: item[0] in _STACK_LIST_KEYS)))
    return encode_record(RUN_FORMAT, ordered_run).encode()


def write_run(result_directory: Path, run: RunRecord) -> None:
    """Write run.json into a directory that is itself written atomically."""
    (result_directory / RUN_FILE_NAME).write_bytes(encode_run(run))


def read_particles(result_directory: Path) -> list[dict[str, str]]:
    """Return the rows of particles.csv as text, as `ParticleTable` describes them."""
    table = read_particle_table(result_directory, read_run(result_directory))
    return [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]
