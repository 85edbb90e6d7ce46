"""Read a station's result directories, and decide which of them can enter a season."""

import itertools
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from gpuinvariants.aerobiology.season_periods import DAY_SECONDS, split_at_gaps
from gpuinvariants.aerobiology.season_tables import MANUAL_MODEL, Correction, CountedSample
from gpuinvariants.errors import InputError
from gpuinvariants.io.discovery import InputPaths, is_hidden, to_path_list
from gpuinvariants.io.labels import read_review_hash
from gpuinvariants.io.results import read_run_summary
from gpuinvariants.io.schemas import PARTICLES_FILE_NAME, RUN_FILE_NAME, SEASON_FILE_NAME, RunSummary

_REQUIRED_FILE_NAMES = (RUN_FILE_NAME, PARTICLES_FILE_NAME)
_MAX_SAMPLE_DAYS = 62
# Future samples are taken for mistyped if they span less than a week, this far from the largest group of samples.
_MIN_OUTLIER_GAP_SECONDS = 31 * DAY_SECONDS
_MAX_OUTLIER_SPAN_SECONDS = 7 * DAY_SECONDS


@dataclass(frozen=True, kw_only=True)
class StoredSample:
    """A result that can enter a season. Times are Unix times in seconds."""

    directory: Path
    start_time: float
    end_time: float
    time_zone_name: str | None
    utc_offset: str
    model_hash: str
    flags: Sequence[str]
    parts: Sequence[CountedSample]
    """The whole sample, or each examined period of a Hirst slide."""


class _UnusableResultError(Exception):
    """A result lacks something that a season needs. The message is the predicate of a sentence about it."""


def _list_subdirectories(directory: Path) -> dict[str, Path]:
    """Return the visible subdirectories by their resolved paths. Only links need a system call of their own."""
    entries = sorted(os.scandir(directory.resolve()), key=lambda entry: entry.name)
    return {
        os.path.realpath(entry) if entry.is_symlink() else entry.path: directory / entry.name
        for entry in entries
        if entry.is_dir() and not is_hidden(Path(entry.name))
    }


def _list_candidate_directories(results: InputPaths) -> list[Path]:
    """List each input that has a result's files and the subdirectories of each other input, without duplicates."""
    directories_by_target: dict[str, Path] = {}
    for path in to_path_list(results):
        if not path.is_dir():
            raise InputError(f"{path} is not a directory. Use one that `gpuinvariants analyze` or `monitor` wrote.")
        is_result = any((path / name).is_file() for name in _REQUIRED_FILE_NAMES)
        children = {} if is_result else _list_subdirectories(path)
        directories_by_target |= children or {os.path.realpath(path): path}
    return list(directories_by_target.values())


def read_reviewed_summary(result_directory: Path) -> RunSummary:
    """Like `read_run_summary`, but counted again in memory if labels.json is newer than run.json's counts."""
    summary = read_run_summary(result_directory)
    counted_hash = summary["review"]["sha256"] if summary["review"] else None
    if read_review_hash(result_directory) == counted_hash:
        return summary
    # These import OpenCV and h5py, which most seasons do not need.
    from gpuinvariants.pipeline.review import read_reviewed_result
    from gpuinvariants.workflows.recount import count_reviewed_result

    run, _ = count_reviewed_result(read_reviewed_result(result_directory))
    return run


def _read_summary(directory: Path) -> RunSummary:
    if missing_names := [name for name in _REQUIRED_FILE_NAMES if not (directory / name).is_file()]:
        raise _UnusableResultError(f"has no {' and no '.join(missing_names)}")
    run = read_reviewed_summary(directory)
    requirements = {
        "start and end in its sample.toml": run["sample"]["start"] and run["sample"]["end"],
        "air volume" if run["stack_counts"]["counted"] else "stack that could be counted": run["air_m3"],
        "model and no labels": run["model"] or run["review"],
    }
    if missing_items := [description for description, value in requirements.items() if not value]:
        raise _UnusableResultError(f"has no {' and no '.join(missing_items)}")
    return run


def _parse_time(text: str | None, directory: Path) -> float:
    try:
        return datetime.fromisoformat(text or "").timestamp()
    except ValueError:
        raise InputError(f"{directory / RUN_FILE_NAME} is damaged: {text!r} is not a time. Restore it.") from None


def _compute_corrections(run: RunSummary, air_m3: float, reviewed_share: float) -> dict[str, Correction]:
    """Return the rates that turn each count into the result's corrected count, which spares the reviewed particles."""
    corrections = {}
    for taxon, rates in run["error_rates"].items():
        corrected_count = run.get("corrected_counts", {}).get(taxon)
        if corrected_count is None:
            corrections[taxon] = Correction(**rates)
            continue
        recall = 1 / (reviewed_share + (1 - reviewed_share) / rates["recall"])
        corrections[taxon] = Correction(recall, (run["counts"][taxon] - recall * corrected_count) / air_m3)
    return corrections


def _split_into_periods(sample: CountedSample, run: RunSummary, directory: Path) -> list[CountedSample]:
    """Return the examined periods of a Hirst slide, weighted so that their mean is that of the whole slide."""
    parts = []
    for period in run.get("periods", ()):
        air_m3 = period["air_m3"]
        if not air_m3:
            continue
        start_time = _parse_time(period["start"], directory)
        end_time = _parse_time(period["end"], directory)
        time_fraction = (end_time - start_time) / (sample.end_time - sample.start_time)
        part = replace(
            sample,
            start_time=start_time,
            end_time=end_time,
            air_m3=air_m3,
            counts={taxon: period["counts"].get(taxon, 0) for taxon in sample.counts},
            bounds=period["count_bounds"],
            rejected_count=period["rejected"],
            weight=sample.weight * air_m3 / sample.air_m3 / time_fraction,
        )
        parts.append(part)
    return parts or [sample]


def _convert_run(directory: Path, run: RunSummary) -> StoredSample:
    sheet = run["sample"]
    start_time = _parse_time(sheet["start"], directory)
    end_time = _parse_time(sheet["end"], directory)
    if not 0 < end_time - start_time <= _MAX_SAMPLE_DAYS * DAY_SECONDS:
        raise _UnusableResultError(
            f"lasts from {sheet['start']} to {sheet['end']}, and a sample can last up to {_MAX_SAMPLE_DAYS} days"
        )

    reviewed_share = run["review"]["share"] if run["review"] else 0.0
    air_m3 = run["air_m3"] or 0.0
    stack_counts = run["stack_counts"]
    completeness = stack_counts["counted"] / max(stack_counts["promised"] or 0, stack_counts["arrived"], 1)
    whole_sample = CountedSample(
        start_time=start_time,
        end_time=end_time,
        air_m3=air_m3,
        model_hash=run["model"]["sha256"] if run["model"] and reviewed_share < 1 else MANUAL_MODEL,
        counts={taxon: run["counts"].get(taxon, 0) for taxon in run["pollen_taxa"]},
        bounds=run["count_bounds"],
        corrections=_compute_corrections(run, air_m3, reviewed_share),
        rejected_count=run["rejected"],
        completeness=completeness,
        weight=completeness,
        is_doubtful=bool(run["flags"]),
        reviewed_share=reviewed_share,
        examined_share=run.get("examined_share"),
    )
    return StoredSample(
        directory=directory,
        start_time=start_time,
        end_time=end_time,
        time_zone_name=sheet["timezone"],
        utc_offset=sheet["utc_offset"] or "+00:00",
        model_hash=whole_sample.model_hash,
        flags=run["flags"],
        parts=_split_into_periods(whole_sample, run, directory),
    )


def _iterate_future_outliers(samples: Sequence[StoredSample]) -> Iterator[StoredSample]:
    """Yield the samples with a mistyped future date. A whole season in the future, such as a simulation, is kept."""
    start_times = np.array([sample.start_time for sample in samples])
    end_times = np.array([sample.end_time for sample in samples])
    groups = [samples[indices] for indices in split_at_gaps(start_times, end_times, _MIN_OUTLIER_GAP_SECONDS)]
    largest_group = max(groups, key=len)
    for group in groups:
        is_brief = group[-1].end_time - group[0].start_time < _MAX_OUTLIER_SPAN_SECONDS
        if is_brief and group[0].start_time > max(time.time(), largest_group[-1].end_time):
            yield from group


def _validate_sample_times(samples: Sequence[StoredSample]) -> None:
    for previous, current in itertools.pairwise(samples):
        if current.start_time < previous.end_time:
            raise InputError(
                f"{previous.directory} and {current.directory} overlap in time. "
                "Pass one result for each sample of one station."
            )


def read_samples(results: InputPaths) -> tuple[list[StoredSample], dict[str, str]]:
    """Return the usable samples in chronological order, and the reason for excluding each other directory."""
    samples = []
    excluded_results = {}
    for directory in _list_candidate_directories(results):
        try:
            samples.append(_convert_run(directory, _read_summary(directory)))
        except _UnusableResultError as error:
            if not (directory / SEASON_FILE_NAME).is_file():
                excluded_results[str(directory)] = str(error)
    if not samples:
        directory_name, reason = next(iter(excluded_results.items()), ("the input", "has no result"))
        raise InputError(
            f"No result can enter a season: {directory_name} {reason}. Pass results of `gpuinvariants analyze` or "
            "`monitor` that have times, an air volume, and a model or labels."
        )

    samples.sort(key=lambda sample: sample.start_time)
    for sample in _iterate_future_outliers(samples):
        start_date = datetime.fromtimestamp(sample.start_time, UTC).date()
        excluded_results[str(sample.directory)] = f"is dated {start_date}, in the future and far from the other samples"
    samples = [sample for sample in samples if str(sample.directory) not in excluded_results]
    _validate_sample_times(samples)
    return samples, excluded_results


def _rename_keys[Value](values: Mapping[str, Value], names: Mapping[str, str]) -> dict[str, Value]:
    return {names.get(key, key): value for key, value in values.items()}


def list_counted_samples(samples: Sequence[StoredSample]) -> list[CountedSample]:
    """Return the parts of all samples. Taxa that differ only in letter case between samples get one spelling."""
    parts = [part for sample in samples for part in sample.parts]
    taxon_lists = dict.fromkeys(tuple(part.counts) for part in parts)
    spellings: dict[str, str] = {}
    new_names = {}
    for taxon in itertools.chain(*taxon_lists):
        spelling = spellings.setdefault(taxon.casefold(), taxon)
        if spelling != taxon and not any(spelling in taxa and taxon in taxa for taxa in taxon_lists):
            new_names[taxon] = spelling
    if not new_names:
        return parts
    return [
        replace(
            part,
            counts=_rename_keys(part.counts, new_names),
            bounds=_rename_keys(part.bounds, new_names),
            corrections=_rename_keys(part.corrections, new_names),
        )
        for part in parts
    ]
