"""Measure how often the daily intervals of `season` hold the true concentration, from simulated pixels onwards.

Run `python -m benchmarks.season_coverage`. Each day is one sample, which goes through `analyze` with a model that was
trained on few clean grains and no dust. The days take the faults in turn.
"""

import argparse
import logging
import shutil
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from gpuinvariants.simulate.brightfield import Placement, render_stack
from gpuinvariants.simulate.particles import draw_specimen
from tests.compare import read_csv_rows
from tests.station.coverage import score_rows

FAULTS = ("none", "flicker", "focus drift", "missing stacks", "noise")
# (peak as a fraction of the season, standard deviation as such a fraction, grains per m³ at the peak) by taxon.
FLOWERING_CURVES = {
    "Corylus": (0.15, 0.12, 25),
    "Alnus": (0.3, 0.12, 40),
    "Betula": (0.55, 0.12, 70),
    "Poaceae": (0.85, 0.15, 25),
}
DUST_PER_M3 = 10
AIR_PER_MM2 = 2.0  # so that 12 small stacks stand for about 1 m³
SHAPE = (18, 640, 640)
Z_SPACING, PIXEL_SIZE = 1.5, 0.3225
FIRST_DAY = datetime(2026, 3, 1, tzinfo=UTC)


def simulate_stack(concentrations, fault, severity, rng):
    """Return a stack with particles at uniform positions, and their number by class. `severity` is from 0 to 1."""
    extent = SHAPE[1] * PIXEL_SIZE
    counts = {name: rng.poisson(per_m3 * AIR_PER_MM2 * (extent / 1000) ** 2) for name, per_m3 in concentrations.items()}
    focus_height = (SHAPE[0] - 1) * Z_SPACING / 2 + (22 * severity if fault == "focus drift" else 0)
    placements = [
        Placement(draw_specimen(name, PIXEL_SIZE, rng), focus_height + rng.normal(0, 2), *rng.uniform(0, extent, 2))
        for name in Counter(counts).elements()
    ]
    volume = render_stack(placements, SHAPE, rng)
    pixels = volume.data[0].astype(np.float32)
    if fault == "flicker":
        light = rng.normal(1, 0.05, SHAPE[0]) * np.linspace(1, 1 - 0.1 * severity, SHAPE[0])
        pixels *= light[:, None, None]
    elif fault == "noise":
        pixels += 10 * severity * rng.standard_normal(SHAPE, np.float32)
    return gi.Volume(np.clip(pixels + 0.5, 0, 255).astype(np.uint8), volume.spacing), counts


def analyze_day(root, day, concentrations, model, stack_count, rng):
    """Write the result of one day, and return its number of particles by class."""
    fault = FAULTS[day % len(FAULTS)]
    severity = rng.uniform(0.1, 1)
    arrived_count = max(round(stack_count * (1 - severity)), 1) if fault == "missing stacks" else stack_count
    directory = root / "sample"
    directory.mkdir()
    particle_counts = Counter()
    for index in range(arrived_count):
        volume, counts = simulate_stack(concentrations | {"dust": DUST_PER_M3}, fault, severity, rng)
        write_tiff(directory / f"{index:03}.tif", volume)
        particle_counts.update(counts)
    start = FIRST_DAY + timedelta(days=day)
    end = start + timedelta(days=1)
    (directory / "sample.toml").write_text(
        f"start = {start.isoformat()}\nend = {end.isoformat()}\nair_per_mm2 = {AIR_PER_MM2}\nstacks = {stack_count}"
    )
    try:
        gi.analyze(directory, root / f"results/{day:03}", model=model, backend="cpu")
    except gi.InputError as error:
        print(f"Day {day} ({fault}) has no result: {error}")
    shutil.rmtree(directory)
    return particle_counts


def measure_coverage(root, day_count, stack_count, seed):
    """Return the score of each fault's days, and of all days."""
    rng = np.random.default_rng(seed)
    gi.simulate_grains(root / "grains", each=12, seed=seed)
    model = gi.train(root / "grains", mode="transmitted", backend="cpu")
    truth = {}
    for day in range(day_count):
        concentrations = {
            taxon: peak_per_m3 * np.exp(-0.5 * ((day / day_count - peak) / width) ** 2)
            for taxon, (peak, width, peak_per_m3) in FLOWERING_CURVES.items()
        }
        particle_counts = analyze_day(root, day, concentrations, model, stack_count, rng)
        date = str((FIRST_DAY + timedelta(days=day)).date())
        for taxon, per_m3 in concentrations.items():
            truth[date, taxon] = FAULTS[day % len(FAULTS)], per_m3, particle_counts[taxon]

    gi.season(root / "results", root / "season")
    rows = [row for row in read_csv_rows(root / "season/daily.csv") if row["taxon"] in FLOWERING_CURVES]
    faults, true_concentrations, grain_counts = map(
        np.array, zip(*(truth[row["date"], row["taxon"]] for row in rows), strict=True)
    )
    selections = {fault: faults == fault for fault in FAULTS} | {"all": np.ones(len(rows), bool)}
    return {
        name: score_rows(np.array(rows)[mask], true_concentrations[mask], grain_counts[mask])
        for name, mask in selections.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=60)
    parser.add_argument("--stacks", type=int, default=12, help="per day")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, help="a new directory in which to keep the results")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = arguments.out or Path(temporary_directory)
        scores = measure_coverage(root, arguments.days, arguments.stacks, arguments.seed)
    print('| Fault | Rows | Flagged | Covered, unflagged | Covered, all | High / truth | With a level | False "none" |')
    print("|---|" + "--:|" * 7)
    for name, score in scores.items():
        coverage = f"{score.flagged:.0%} | {score.covered_if_unflagged:.1%} | {score.covered:.1%}"
        levels = f"{score.with_level:.0%} | {score.false_none_count}"
        print(f"| {name} | {score.row_count} | {coverage} | {score.median_high_ratio:.1f} | {levels} |")


if __name__ == "__main__":
    main()
