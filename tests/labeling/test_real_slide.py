"""From real images without annotations to a reviewed count and a trained model, in a browser."""

import shutil
from collections import Counter

import numpy as np

import gpuinvariants as gi
from gpuinvariants.io.annotations.directories import read_annotated_inputs
from gpuinvariants.io.results import read_run
from gpuinvariants.pipeline.review import read_reviewed_result
from tests.compare import read_csv_rows
from tests.labeling.browsers import launch_browser
from tests.labeling.review_page import open_page
from tests.labeling.server_process import run_server

PIXEL_SIZE = 0.183
RADIUS_RANGE = (7, 18)
SAMPLE_SHEET = "start = 2020-06-25T00:00:00Z\nend = 2020-06-26T00:00:00Z\nair_per_mm2 = 0.08\n"
FIELD_NAMES = ("kjevik_2020-06-25_000_Snap-235", "oslo_2019-03-22_016_Snap-048", "oslo_2019-03-22_146_Snap-229")


def read_fields(data):
    """The annotations stand in for the person at the page."""
    fields = read_annotated_inputs([data / "annotated/ntnu/train"], gi.Reading(pixels=True), None).fields
    return {field.paths[0].stem: field for field in fields if field.paths[0].stem in FIELD_NAMES}


def add_grain(page, field, index):
    """Click the grain, or draw around it if it touches another."""
    centre = field.centres[index]
    radius = field.radii[index]
    points = [centre]
    if np.sort(np.linalg.norm(field.centres - centre, axis=1))[1] < 2 * radius:
        points = [centre + radius * np.array([np.sin(angle), np.cos(angle)]) for angle in np.arange(0, 6.2, 0.7)]
    page.drag_mouse(*(page.get_screen_position(field.shape, *point) for point in points))
    page.type_text(f"{field.labels[index]}\n")


def review_field(page, result, stack_index, field):
    """Label the grains, delete the other detections, and add the missed grains. Return the count by taxon."""
    rows = np.flatnonzero(result.particles.stack_indices == stack_index)
    centres = result.particles.centres[rows, 1:] / PIXEL_SIZE
    distances = np.linalg.norm(centres[:, None] - field.centres, axis=2) / field.radii
    counts = Counter()
    for row, grain_distances in zip(rows.tolist(), distances, strict=True):
        page.type_text(f"#{row}\n")
        if grain_distances.min() < 1:
            label = str(field.labels[grain_distances.argmin()])
            page.type_text(f"{label}\n")
            counts[label] += int(result.particles.counted[row])
        else:
            page.press_key("Delete")
    page.wait_for_field()

    page.press_key("Home")
    page.press_key("Alt+a")
    margin = 1.3 * RADIUS_RANGE[1] / PIXEL_SIZE
    is_in_frame = (np.minimum(field.centres, field.shape - field.centres) > margin).all(axis=1)
    for index in np.flatnonzero(is_in_frame & (distances.min(axis=0) >= 1)):
        add_grain(page, field, index)
        counts[str(field.labels[index])] += 1
    page.press_key("Escape")
    page.press_key("Alt+c")
    page.wait_for_text("#progress", f"{stack_index + 1} of {len(FIELD_NAMES)} fields complete")
    return counts


def test_added_deleted_and_renamed_objects_reach_the_count_and_a_model(data_directory, tmp_path):
    fields = read_fields(data_directory)
    (tmp_path / "slide").mkdir()
    (tmp_path / "slide/sample.toml").write_text(SAMPLE_SHEET)
    for field in fields.values():
        shutil.copy(field.paths[0], tmp_path / "slide")
    directory = tmp_path / "results/slide"
    voxel_size = (1, PIXEL_SIZE, PIXEL_SIZE)
    gi.analyze(tmp_path / "slide", directory, images_are="fields", voxel_size=voxel_size, radius=RADIUS_RANGE)
    result = read_reviewed_result(directory)

    expected = Counter()
    with (
        launch_browser("chromium") as open_tab,
        run_server(directory) as server,
        open_page(open_tab, server.url) as page,
    ):
        page.click("#show-fields")
        for stack_index, stack in enumerate(result.run["inputs"]):
            expected += review_field(page, result, stack_index, fields[stack["stack"]])
        page.click("[title='Rename or merge poaceae']")
        page.type_text("Grass\n")
        page.wait_for_status("Renamed poaceae to Grass")
        page.wait_until_counted()

        page.click("#retrain")
        page.wait_for_text("#retraining-status", "Trained on", timeout=300)
        page.click("#show-differences")
        page.wait_for_text("#gallery", "doubtful" if page.get_shown_ids() else "No particle matches")

    review = read_run(directory)["review"]
    assert min(review["added"], review["deleted"]) > 0
    expected["Grass"] = expected.pop("poaceae")
    expected = dict(expected)
    rows = {row["taxon"]: row for row in read_csv_rows(directory / "concentrations.csv")}
    assert {taxon: int(row["count"]) for taxon, row in rows.items()} == expected | {"particles": 0}
    gi.season(tmp_path / "results", tmp_path / "season")
    daily_rows = read_csv_rows(tmp_path / "season/daily.csv")
    air_m3 = read_run(directory)["air_m3"]
    assert {row["taxon"]: round(float(row["grains_per_m3"]) * air_m3) for row in daily_rows} == expected
    assert set(gi.load_model(directory / "retrained-1.model").classes) >= {"Grass", "alnus", "corylus"}
