"""A Hirst slide whose grains are known: a band of dark discs, on a deposit of 4.8 by 0.6 mm."""

import csv

import numpy as np
import pytest
import tifffile

import gpuinvariants as gi
from gpuinvariants.io.labels import write_labels
from gpuinvariants.io.position_table import read_position_table
from gpuinvariants.workflows.recount import recount_result

PIXEL_SIZE_UM = 2.0
DISC_RADIUS = 6
BAND_SHAPE = (200, 2400)
PERIOD_WIDTH = 200
FIELD_WIDTH = 180
FIELD_STEP = 148
EXPECTED_COUNTS = [1, 0, 3, 2, 0, 0, 4, 1, 2, 0, 1, 3]
AIR_PER_MM2 = 10 * 0.06 / (0.2 * 0.6)
SHEET = """start = 2027-04-05T00:00:00Z
end = 2027-04-06T00:00:00Z
[hirst]
flow_l_per_min = 10
drum_mm_per_hour = 0.2
deposit_width_mm = 0.6
"""


def draw_band():
    rng = np.random.default_rng(0)
    y, x = np.indices(BAND_SHAPE)
    band = rng.normal(200, 2, BAND_SHAPE)
    for period, count in enumerate(EXPECTED_COUNTS):
        for index in range(count):
            distance = np.hypot(y - rng.uniform(40, 160), x - period * PERIOD_WIDTH - 33 - 43 * index)
            band -= 120 * np.clip(DISC_RADIUS + 0.5 - distance, 0, 1)
    return band.astype(np.uint8)


def write_image(path, pixels, position_um=None):
    metadata = {"axes": "YX", "PhysicalSizeX": PIXEL_SIZE_UM, "PhysicalSizeY": PIXEL_SIZE_UM}
    if position_um:
        units = {"PositionXUnit": ["µm"], "PositionYUnit": ["µm"]}
        metadata["Plane"] = {"PositionY": [position_um[0]], "PositionX": [position_um[1]], **units}
    tifffile.imwrite(path, pixels, ome=True, metadata=metadata)


def write_slide(directory, source, settings, stage_direction=1):
    """Write the band as a scan, or as fields that overlap. The band's left edge is at x = 20 mm."""
    directory.mkdir()
    (directory / "sample.toml").write_text(SHEET + settings)
    band = draw_band()
    if source == "scan":
        write_image(directory / "band.ome.tif", band)
        return
    rows = ["file,x_mm,y_mm"]
    for left in range(0, BAND_SHAPE[1] - FIELD_WIDTH + 1, FIELD_STEP):
        x_um = 20_000 + stage_direction * (left + FIELD_WIDTH / 2) * PIXEL_SIZE_UM
        position_um = (7000.0, x_um) if source == "stage" else None
        write_image(directory / f"{left}.ome.tif", band[:, left : left + FIELD_WIDTH], position_um)
        rows.append(f"{left}.ome.tif,{x_um / 1000},7")
    if source == "table":
        (directory / "positions.csv").write_text("\n".join(rows))


def analyze_slide(root):
    return gi.analyze(root / "slide", root / "result", images_are="fields", mode="transmitted", radius=(8, 16))


def compute_band_area_mm2(length_um, margin_um=16):
    return length_um * (BAND_SHAPE[0] * PIXEL_SIZE_UM - 2 * margin_um) / 1e6


@pytest.mark.parametrize(
    ("source", "settings", "stage_direction", "time_direction"),
    [
        ("scan", 'time_axis = "+x"\nstart_position_mm = 0', 1, 1),
        ("scan", 'time_axis = "-x"\nstart_position_mm = 4.8', 1, -1),
        ("table", 'time_axis = "+x"\nstart_position_mm = 20', 1, 1),
        ("stage", 'time_axis = "+x"\nstart_position_mm = 20', 1, 1),
        ("stage", 'time_axis = "-x"\nstart_position_mm = 20', -1, 1),
    ],
)
def test_two_hourly_values_count_each_grain_and_area_once(source, settings, stage_direction, time_direction, tmp_path):
    write_slide(tmp_path / "slide", source, settings, stage_direction)
    run = analyze_slide(tmp_path).run

    assert [period["counts"]["particles"] for period in run["periods"]] == EXPECTED_COUNTS[::time_direction]
    expected_areas = [compute_band_area_mm2(length_um) for length_um in (384, *[400] * 10, 384)]
    assert [period["area_mm2"] for period in run["periods"]] == pytest.approx(expected_areas)
    assert run["counts"]["particles"] == sum(EXPECTED_COUNTS)
    assert source == "scan" or run["particles"] > sum(EXPECTED_COUNTS)  # some grains are in two fields
    assert run["air_m3"] == pytest.approx(sum(expected_areas) * AIR_PER_MM2)
    assert run["examined_share"] == pytest.approx(sum(expected_areas) / (4.8 * 0.6))

    with (tmp_path / "result/two_hourly.csv").open() as file:
        row = list(csv.DictReader(file))[2]
    assert (row["start"], row["end"]) == ("2027-04-05T04:00:00+00:00", "2027-04-05T06:00:00+00:00")
    expected_per_m3 = EXPECTED_COUNTS[::time_direction][2] / (expected_areas[2] * AIR_PER_MM2)
    assert float(row["grains_per_m3"]) == pytest.approx(expected_per_m3)


def test_review_keeps_the_periods_right(tmp_path):
    write_slide(tmp_path / "slide", "table", 'time_axis = "+x"\nstart_position_mm = 20')
    first_run = analyze_slide(tmp_path).run
    write_labels(tmp_path / "result", dict.fromkeys(range(first_run["particles"]), "Betula"))
    run = recount_result(tmp_path / "result").run
    assert [period["counts"]["Betula"] for period in run["periods"]] == EXPECTED_COUNTS
    assert run["air_m3"] == pytest.approx(first_run["air_m3"])


def test_without_a_time_axis_there_is_only_the_daily_value(tmp_path):
    write_slide(tmp_path / "slide", "stage", "")
    result = analyze_slide(tmp_path)
    assert "periods" not in result.run
    assert result.run["counts"]["particles"] == sum(EXPECTED_COUNTS)
    assert result.run["area_mm2"] == pytest.approx(compute_band_area_mm2(4768))
    report = (result.folder / "report.html").read_text()
    assert "60.9 %" in report
    assert "time_axis" in report


def test_area_beside_the_deposit_is_not_air(tmp_path):
    write_slide(tmp_path / "slide", "scan", 'time_axis = "+x"\nstart_position_mm = 1.6')
    run = analyze_slide(tmp_path).run
    assert run["counts"]["particles"] == sum(EXPECTED_COUNTS[4:])
    assert run["area_mm2"] == pytest.approx(compute_band_area_mm2(3184))
    assert [period["air_m3"] for period in run["periods"][8:]] == [None] * 4
    assert "only 8 of the 12" in run["flags"][0]


@pytest.mark.parametrize(
    ("source", "settings", "expected_message"),
    [
        ("table", 'time_axis = "-x"\nstart_position_mm = 20', "mostly miss the deposit"),
        ("table", 'time_axis = "+y"\nstart_position_mm = 7', "across the tape"),
        (None, 'time_axis = "+x"\nstart_position_mm = 20', "positions are not known"),
    ],
)
def test_layout_that_contradicts_the_sheet_is_refused(source, settings, expected_message, tmp_path):
    write_slide(tmp_path / "slide", source, settings)
    with pytest.raises(gi.InputError, match=expected_message):
        analyze_slide(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "file,x_mm,y_mm\na.tif,1.5,-2\n",
        "\ufeffSlide 7\r\n\r\nY (mm);X (mm);Image;note\r\n-2;1,5;a.tif;\r\n;;;\r\n",
        "file\tx_µm\ty_um\na.tif\t1500\t-2000\n",
    ],
)
def test_position_table_as_a_spreadsheet_saves_it(text, tmp_path):
    (tmp_path / "positions.csv").write_bytes(text.encode())
    assert read_position_table(tmp_path / "positions.csv") == {"a.tif": (-2, 1.5)}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("file,x,y\na,1,2", "y_mm or y_um"),
        ("file;x_um;y_um\na;1,500;2", "line 2.*thousands"),
        ("file,x_mm,y_mm\na,1,5,2,5", "line 2.*5 cells"),
        ("file,x_mm,y_mm\na,1,2\na,1,3", "line 3.*second position"),
    ],
)
def test_ambiguous_position_table_is_refused(text, expected_message, tmp_path):
    (tmp_path / "positions.csv").write_text(text)
    with pytest.raises(gi.InputError, match=expected_message):
        read_position_table(tmp_path / "positions.csv")
