"""A person's review in the counts of a stored result, and damaged results."""

import csv
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from msgspec.structs import replace

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from gpuinvariants.io.labels import read_review, write_labels, write_review
from gpuinvariants.io.schemas import AddedObjectRecord, OutlineRecord, UnsampledAreaRecord
from gpuinvariants.pipeline.review import read_reviewed_result
from gpuinvariants.workflows.recount import recount_result
from gpuinvariants.workflows.season_inputs import read_reviewed_summary
from tests.compare import read_csv_rows

STORED_RESULT = Path(__file__).parents[1] / "stored/format-1/results/hour"
SIDE = 240
MAX_RADIUS = 20
GRAINS = [(60, 60, 8), (60, 170, 8), (120, 110, 8), (180, 60, 15), (180, 180, 15)]
SHEET = "start = 2027-04-05T00:00:00Z\nend = 2027-04-06T00:00:00Z\nair_per_mm2 = 25"


def draw_discs(discs, side, rng):
    image = np.full((side, side), 200, np.float32)
    for row, column, radius in discs:
        cv2.circle(image, (column, row), radius, 90, cv2.FILLED)
    image = cv2.GaussianBlur(image, None, 1) + rng.normal(0, 2, image.shape)
    return gi.Volume(image.astype("u1"), (1, 1, 1))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A model of small and large discs, and a sample of 1 m³ with three small and two large ones."""
    directory = tmp_path_factory.mktemp("review")
    rng = np.random.default_rng(0)
    for name, radius in (("Urtica", 8), ("Betula", 15)):
        (directory / "grains" / name).mkdir(parents=True)
        for index in range(12):
            grain = draw_discs([(32, 32, radius + index % 3 - 1)], 64, rng)
            write_tiff(directory / "grains" / name / f"{index}.tif", grain)
    gi.save_model(gi.train(directory / "grains", settings=gi.Training(prefer="recall")), directory / "discs.model")
    (directory / "sample").mkdir()
    write_tiff(directory / "sample/007.tif", draw_discs(GRAINS, SIDE, rng))
    (directory / "sample/sample.toml").write_text(SHEET)
    gi.analyze(directory / "sample", directory / "unclassified", radius=(5, MAX_RADIUS))
    gi.reclassify(directory / "discs.model", directory / "unclassified", directory / "classified")
    return directory


@pytest.fixture
def result(workspace, tmp_path):
    return shutil.copytree(workspace / "classified", tmp_path / "result")


def find_id(result_directory, grain_index):
    centres = read_reviewed_result(result_directory).detected.centres[:, 1:]
    return int(np.abs(centres - GRAINS[grain_index][:2]).sum(axis=1).argmin())


def edit_review(result_directory, **changes):
    write_review(result_directory, replace(read_review(result_directory), **changes))


def get_counts(run):
    return {taxon: count for taxon, count in run["counts"].items() if count}


def test_every_kind_of_edit_reaches_the_counts_and_survives_reclassify(workspace, result, tmp_path):
    model_counts = {"Betula": 2, "Urtica": 3}
    assert get_counts(read_reviewed_summary(result)) == model_counts
    ids = [find_id(result, index) for index in range(5)]
    edit_review(
        result,
        labels={ids[0]: "\uff42etula\u00a0", ids[1]: "Background", 5: "Fagus", 6: "dust", 7: "Fagus"},
        added={
            particle_id: AddedObjectRecord(stack="007", centre=(0, row, 200), border=[9] * 8)
            for particle_id, row in ((5, 100), (6, 130), (7, 5))  # the last lies in the margin
        },
        deleted=[ids[2]],
        outlines={ids[4]: OutlineRecord(centre=(0, 181, 181), border=[12] * 8)},
        unsampled=[UnsampledAreaRecord(stack="007", polygon=[(119.5, -9), (300, -9), (300, 119.5), (119.5, 119.5)])],
    )
    expected_counts = {"Betula": 2, "Fagus": 1, "dust": 1}
    assert get_counts(read_reviewed_summary(result)) == expected_counts  # before any file is refreshed

    recount_result(result)
    reclassified = gi.reclassify(workspace / "discs.model", result, tmp_path / "again").folder
    for directory in (result, reclassified):
        run = json.loads((directory / "run.json").read_text())
        assert get_counts(run) == expected_counts
        assert run["air_m3"] == pytest.approx(0.75)
        assert run["review"]["model_counts"] == model_counts
        assert (run["review"]["share"], run["review"]["added"], run["review"]["deleted"]) == (0.75, 3, 1)
        rows = {row["taxon"]: row for row in read_csv_rows(directory / "concentrations.csv")}
        assert float(rows["Fagus"]["grains_per_m3"]) == pytest.approx(1 / 0.75)
        assert (rows["Urtica"]["model_count"], rows["dust"]["group"]) == ("3", "non-pollen")
        assert ">Fagus</text>" in (directory / "report.html").read_text("utf-8")  # in the field's picture
    assert (result / "particles.csv").read_bytes() == (workspace / "classified/particles.csv").read_bytes()

    (result / "labels.json").unlink()
    summary = read_reviewed_summary(result)
    assert (get_counts(summary), summary["air_m3"], summary["review"]) == (model_counts, pytest.approx(1), None)


def test_slide_is_counted_by_hand_without_a_model(workspace, tmp_path):
    result = shutil.copytree(workspace / "unclassified", tmp_path / "result")
    write_labels(result, dict.fromkeys(range(4), "Alnus"))
    assert read_reviewed_summary(result)["count_bounds"] == {"Alnus": (4, 5, 1)}
    edit_review(result, complete=["007"])
    alder, unnamed = recount_result(result).concentrations
    assert (alder["grains_per_m3"], alder["reviewed_share"], unnamed["count"]) == (pytest.approx(4), 1, 1)
    assert (alder["grains_per_m3_low"], alder["grains_per_m3_high"]) == pytest.approx(gi.count_interval(4))
    gi.season(result, tmp_path / "season")
    assert [float(row["grains_per_m3"]) for row in read_csv_rows(tmp_path / "season/daily.csv")] == [4]


def test_reviewed_particles_carry_no_classifier_error(workspace, result, tmp_path):
    edit_review(result, complete=["007"])
    rates = {"Urtica": gi.ErrorRates(recall=0.5, false_per_m3=1)}
    nettle, *_ = gi.reclassify(workspace / "discs.model", result, tmp_path / "again", error_rates=rates).concentrations
    for column in ("grains_per_m3", "corrected_per_m3"):
        values = [nettle[f"{column}{suffix}"] for suffix in ("", "_low", "_high")]
        assert values == pytest.approx([3, *gi.count_interval(3)])


def test_another_model_does_not_rename_a_complete_field(workspace, result, tmp_path):
    grains = tmp_path / "grains"
    for name, other_name in (("Urtica", "Ficus"), ("Betula", "Alnus")):
        shutil.copytree(workspace / "grains" / name, grains / other_name)
    edit_review(result, complete=["007"])
    run = gi.reclassify(gi.train(grains, settings=gi.Training(prefer="recall")), result, tmp_path / "again").run
    assert (get_counts(run), run["review"]["model_counts"]) == ({"Urtica": 3, "Betula": 2}, {"Ficus": 3, "Alnus": 2})
    assert read_reviewed_summary(tmp_path / "again")["review"] == run["review"]


def test_labels_of_format_1_count(tmp_path):
    result = shutil.copytree(STORED_RESULT, tmp_path / "result")
    assert get_counts(read_reviewed_summary(result)) == {"Birke, größer": 1, "dust": 1}
    assert recount_result(result).run["pollen_taxa"] == ["Betula", "Urtica", "Birke, größer"]
    assert get_counts(read_reviewed_summary(result)) == {"Birke, größer": 1, "dust": 1}


def test_labels_are_bound_to_their_result(workspace, result, tmp_path):
    review = replace(read_review(result), labels={0: "Fagus"})
    sample = shutil.copytree(workspace / "sample", tmp_path / "sample")
    write_tiff(sample / "006.tif", draw_discs(GRAINS[:2], SIDE, np.random.default_rng(1)))
    gi.analyze(sample, result, radius=(5, MAX_RADIUS), images_are="fields", overwrite=True)
    with pytest.raises(gi.InputError, match="analysed again"):
        write_review(result, review)
    (result / "labels.json").write_text(json.dumps({"format": 2, "result_id": review.result_id, "labels": {0: "x"}}))
    with pytest.raises(gi.InputError, match="made on another analysis"):
        read_reviewed_summary(result)


def save_as_spreadsheet(path, delimiter, true_text):
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    replacements = {"true": true_text, "007": "7"}
    decimal_mark = "," if delimiter == ";" else "."
    rows = [[replacements.get(cell, cell).replace(".", decimal_mark) for cell in row] for row in reversed(rows)]
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows([["My slide"], header, *rows, []])


@pytest.mark.parametrize(("delimiter", "true_text"), [(",", "TRUE"), (";", "WAHR"), ("\t", "True")])
def test_table_from_a_spreadsheet_gives_the_same_result(delimiter, true_text, workspace, result, tmp_path):
    save_as_spreadsheet(result / "particles.csv", delimiter, true_text)
    gi.reclassify(workspace / "discs.model", result, tmp_path / "again")
    for name in ("particles.csv", "concentrations.csv"):
        assert (tmp_path / "again" / name).read_text() == (workspace / "classified" / name).read_text()


@pytest.mark.parametrize(("text", "message"), [("perhaps", "line 2, counted is 'perhaps'"), ("false", "counts 4")])
def test_edited_table_is_refused(text, message, workspace, result, tmp_path):
    path = result / "particles.csv"
    path.write_text(path.read_text().replace("true", text, 1))
    with pytest.raises(gi.InputError, match=rf"particles\.csv was changed.*{message}"):
        gi.reclassify(workspace / "discs.model", result, tmp_path / "again")


def test_zeroed_crops_never_give_other_decisions(workspace, result, tmp_path):
    content = (result / "particles.h5").read_bytes()
    expected_table = (result / "particles.csv").read_text()
    error_count = 0
    for start in range(0, len(content), 4096):
        damaged_content = content[:start] + bytes(4096) + content[start + 4096 :]
        (result / "particles.h5").write_bytes(damaged_content[: len(content)])
        try:
            gi.reclassify(workspace / "discs.model", result, tmp_path / "again", overwrite=True)
        except gi.InputError as error:
            assert "particles.h5" in str(error)
            error_count += 1
        else:
            assert (tmp_path / "again/particles.csv").read_text() == expected_table
    assert error_count > 0


def test_crops_of_another_result_are_refused(workspace, result, tmp_path):
    shifted_grains = [(row + 5, column, radius) for row, column, radius in GRAINS]
    write_tiff(tmp_path / "007.tif", draw_discs(shifted_grains, SIDE, np.random.default_rng(1)))
    other_result = gi.analyze(tmp_path / "007.tif", tmp_path / "other", radius=(5, MAX_RADIUS)).folder
    for directory in (other_result, STORED_RESULT):
        shutil.copy(directory / "particles.h5", result)
        with pytest.raises(gi.InputError, match=r"particles\.h5 belongs to another result"):
            gi.reclassify(workspace / "discs.model", result, tmp_path / "again")


def test_model_of_larger_grains_than_were_searched(workspace, tmp_path):
    narrow = gi.analyze(workspace / "sample", tmp_path / "narrow", radius=(5, 10), model=workspace / "discs.model")
    assert "radii from 5 to 10 were searched" in narrow.run["flags"][0]
    with pytest.raises(gi.InputError, match=r"lacks grains.*radii from 5 to 10 were searched"):
        gi.reclassify(workspace / "discs.model", narrow.folder, tmp_path / "again")


@pytest.mark.parametrize(
    ("model_hash", "taxon", "recall", "message"),
    [
        ("f" * 64, "Betula", "0.8", "of the model f{12}, not"),
        (None, "Alnus", 1, "name Alnus"),
        (None, "Betula", "high", "damaged"),
    ],
)
def test_rates_of_another_model_are_refused(model_hash, taxon, recall, message, workspace, tmp_path):
    classes = {taxon: {"with_rejection": {"recall": recall, "false_positives_per_m3": 2}}}
    path = tmp_path / "rates.json"
    path.write_text(json.dumps({"model": model_hash, "air_m3": 1, "classes": classes}))
    model = workspace / "discs.model"
    with pytest.raises(gi.InputError, match=message):
        gi.analyze(workspace / "sample", tmp_path / "out", model=model, error_rates=gi.read_error_rates(path))
    with pytest.raises(gi.InputError, match=message):
        gi.reclassify(model, workspace / "classified", tmp_path / "out", error_rates=gi.read_error_rates(path))
