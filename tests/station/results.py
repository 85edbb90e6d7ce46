"""Result directories with synthetic counts, and only the keys that `season` reads."""

from datetime import UTC, datetime, timedelta

import numpy as np

from gpuinvariants.io.results import write_run
from gpuinvariants.io.sample_sheet import SampleSheet

SEASON_START = datetime(2026, 3, 1, tzinfo=UTC)

# (peak day, standard deviation in days, peak concentration per m³) by taxon.
FLOWERING_CURVES = {
    "Corylus": (10, 8, 60),
    "Alnus": (20, 7, 150),
    "Betula": (48, 7, 500),
    "Quercus": (65, 8, 90),
    "Poaceae": (100, 18, 70),
    "Artemisia": (150, 8, 9),
}
OUTAGE_HOURS = range(1400, 1496)
AIR_M3 = 2.0


def write_synthetic_result(
    root, start_hour, counts, *, air_m3=AIR_M3, hour_count=1, model_hash="a" * 64, stack_count=0, rejected=0, **run_keys
):
    """`run_keys` replace those of run.json."""
    directory = root / f"{start_hour:07.2f}"
    directory.mkdir(parents=True)
    start = SEASON_START + timedelta(hours=start_hour)
    stack_record = {
        "stack": "stack_000",
        "files": [directory],
        "shape": [70, 1040, 1392],
        "voxel_size_um": [1.5, 0.3225, 0.3225],
    }
    run = {
        "model": {"sha256": model_hash, "kind": "misp", "classes": list(counts), "non_pollen": ["dust"]},
        "sample": SampleSheet(start, start + timedelta(hours=hour_count)).build_record(),
        "air_m3": air_m3,
        "area_mm2": None,
        "counts": counts,
        "pollen_taxa": [taxon for taxon in counts if taxon != "dust"],
        "count_bounds": {taxon: (count, count + rejected, 1) for taxon, count in counts.items()},
        "rejected": rejected,
        "rejected_share": 0,
        "error_rates": {},
        "result_id": directory.name,
        "stack_counts": {"promised": None, "arrived": stack_count or 1, "counted": stack_count or 1},
        "flags": [],
        "review": None,
        "inputs": [stack_record] * stack_count,
    }
    write_run(directory, run | run_keys)
    (directory / "particles.csv").touch()
    return directory


def write_spring_results(root, sample_count=4000, stack_count=0):
    """Write hourly samples of six taxa that flower in turn, with an outage of four days."""
    rng = np.random.default_rng(0)
    daily_weather_factors = rng.lognormal(0, 0.5, sample_count // 24 + 5)
    hours = [hour for hour in range(sample_count + len(OUTAGE_HOURS)) if hour not in OUTAGE_HOURS]
    for hour in hours[:sample_count]:
        counts = {}
        for taxon, (peak_day, width_days, peak_per_m3) in FLOWERING_CURVES.items():
            mean_per_m3 = peak_per_m3 * np.exp(-0.5 * ((hour / 24 - peak_day) / width_days) ** 2)
            counts[taxon] = int(rng.poisson(AIR_M3 * mean_per_m3 * daily_weather_factors[hour // 24]))
        write_synthetic_result(root, hour, counts, stack_count=stack_count)
