"""docs/hirst.md, run as it is written."""

import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from gpuinvariants.io.labels import write_labels
from gpuinvariants.simulate.brightfield import Placement, render_stack
from gpuinvariants.simulate.particles import draw_specimen
from tests.compare import read_csv_rows
from tests.station.results import write_synthetic_result
from tests.test_docs import read_code_blocks

SHAPE = (16, 260, 420)
PIXEL_SIZE = 0.3225
GRAIN_POSITIONS = [(42, 45), (42, 90)]  # (y, x) in µm
GRAIN_COUNTS = [0, 0, 0, 1, 1, 2, 2, 2, 1, 0, 0, 1]  # in the one field of each two hours


def write_slide(directory):
    """Write the page's files. The table of positions continues as its two rows begin."""
    directory.mkdir(parents=True)
    (directory / "sample.toml").write_text(read_code_blocks("hirst.md", "toml")[0])
    position_lines = read_code_blocks("hirst.md", "csv")[0].splitlines()
    position_lines += [f"field_{index:02}.tif,{2 + 4 * index},7" for index in range(2, len(GRAIN_COUNTS))]
    (directory / "positions.csv").write_text("\n".join(position_lines))
    rng = np.random.default_rng(0)
    for index, grain_count in enumerate(GRAIN_COUNTS):
        placements = [
            Placement(draw_specimen("Betula", PIXEL_SIZE, rng), 11, *(position + rng.uniform(-8, 8, 2)))
            for position in GRAIN_POSITIONS[:grain_count]
        ]
        write_tiff(directory / f"field_{index:02}.tif", render_stack(placements, SHAPE, rng))


def test_slide_images_become_two_hourly_values_and_the_table_by_taxon(model_file, tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    shutil.copy(model_file, "lab.model")
    write_slide(Path("slides/2027-04-05"))
    for line in "".join(read_code_blocks("hirst.md", "sh")).splitlines():
        _, command, *arguments = shlex.split(line)
        if command == "label":
            particles = read_csv_rows(Path(arguments[0], "particles.csv"))
            write_labels(Path(arguments[0]), {int(row["id"]): "Betula" for row in particles})
        else:
            run_cli(command, *arguments)

    margin = gi.load_model(model_file).radius[1]
    field_mm2 = np.prod(np.multiply(SHAPE[1:], PIXEL_SIZE) - 2 * margin) / 1e6
    field_air_m3 = field_mm2 * 0.6 / (2 * 14)
    periods = [row for row in read_csv_rows(Path("season/hourly.csv")) if row["taxon"] == "Betula"]
    assert (periods[0]["start_utc"], periods[0]["end_utc"]) == ("2027-04-04T22:00:00Z", "2027-04-05T00:00:00Z")
    assert [float(row["grains_per_m3"]) * field_air_m3 for row in periods] == pytest.approx(GRAIN_COUNTS, rel=1e-4)

    day = next(row for row in read_csv_rows(Path("season/daily.csv")) if row["taxon"] == "Betula")
    assert float(day["examined_share"]) == pytest.approx(12 * field_mm2 / (48 * 14), rel=1e-4)
    assert day["flags"] == "underexamined"
    (row,) = read_csv_rows(Path("season/daily_by_taxon.csv"))
    assert row["date"] == "2027-04-05"
    expected = pytest.approx(np.mean(GRAIN_COUNTS) / field_air_m3, rel=1e-4)
    assert float(row["Betula"]) == float(row["total_pollen"]) == expected


def test_r_reads_the_table_as_aerobiology_requires(tmp_path):
    """AeRobiology takes a data frame of a Date column and then numeric ones."""
    if not shutil.which("Rscript"):
        pytest.skip("no Rscript on PATH")
    for day in (0, 2):
        write_synthetic_result(tmp_path / "results", 24 * day, {"Betula": 5, "Corylus avellana": 1}, hour_count=24)
    gi.season(tmp_path / "results", tmp_path / "season")
    *statements, _ = read_code_blocks("hirst.md", "r")[0].splitlines()
    statements.append('cat(sapply(pollen, class), names(pollen)[3], pollen$total_pollen, sep = ",")')
    output = subprocess.check_output(["Rscript", "-e", ";".join(statements)], cwd=tmp_path, text=True)
    assert output == "Date,numeric,numeric,integer,Corylus avellana,3,NA,3"
