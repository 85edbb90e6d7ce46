"""Edits, undo and retraining, without a browser."""

import shutil

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.errors import InputError
from gpuinvariants.io.labels import read_labels, read_review, write_labels
from gpuinvariants.labeling import messages, outlines
from gpuinvariants.labeling.particle_images import render_thumbnail
from gpuinvariants.labeling.session import open_review_session
from gpuinvariants.learning.labelled_inputs import open_labelled_inputs
from tests.labeling.review_page import wait_until


def set_labels(session, labels, previous_label=""):
    changes = [messages.LabelChange((0, particle_id), previous_label, label) for particle_id, label in labels.items()]
    return session.apply_edit(messages.SetLabels(changes=changes), 0)


def run_task(session, name):
    task = session.tasks[name]
    task.start()
    wait_until(lambda: task.status.state != "running", timeout=300)
    assert task.status.state == "finished", task.status.message
    return session.get_update(0)


def test_digit_keys_and_model_labels_are_unchanged_by_a_restart(directory):
    with open_review_session(directory) as session:
        model_labels = [row.model_label for row in session.get_update(0).particles]
        set_labels(session, {0: "Zea", 1: "Zea"})
        set_labels(session, {2: "Abies", 3: "Abies"})
        shortcuts = session.apply_edit(messages.EditClass(name="Zea", new_name="Maize", shortcut="1"), 0).shortcuts
    with open_review_session(directory) as session:
        update = session.get_update(0)
    assert update.shortcuts == shortcuts
    assert (shortcuts["1"], shortcuts["0"]) == ("Maize", "Abies")
    assert [row.model_label for row in update.particles] == model_labels


def test_stale_tab_cannot_overwrite_a_label(session, directory):
    set_labels(session, {0: "Fagus"})
    with pytest.raises(InputError, match="Another tab has changed particle 0 to 'Fagus'"):
        set_labels(session, {1: "Tilia", 0: "Tilia"})
    write_labels(directory, {0: "Fagus", 2: "Zea"})  # as a second server would
    set_labels(session, {0: "Tilia"}, previous_label="Fagus")
    assert read_labels(directory) == {0: "Tilia", 2: "Zea"}


def test_every_edit_is_undone_and_redone(session, directory):
    set_labels(session, {0: "fagus", 1: "Tilia"})
    initial_review = read_review(directory)
    _, y, x = session.results[0].particles.centres[0].tolist()
    square = [(y - 9, x - 9), (y - 9, x + 9), (y + 9, x + 9), (y + 9, x - 9)]
    edits = [
        messages.EditClass(name="fagus", new_name="TILIA"),
        messages.AddObject(result=0, field=1, point=(y, x), polygon=square, label="Zea"),
        messages.RedrawObject(key=(0, 0), polygon=square),
        messages.SplitObject(key=(0, 0), line=((y - 20, x + 3), (y + 20, x + 3))),
        messages.SetDeleted(keys=[(0, 2)], is_deleted=True),
        messages.AddUnsampledArea(result=0, field=0, polygon=square),
        messages.SetComplete(result=0, field=0, is_complete=True),
    ]
    for edit in edits:
        session.apply_edit(edit, 0)
    final_review = read_review(directory)
    assert sorted(final_review.labels.values()) == ["Tilia", "Tilia", "Tilia", "Zea"]
    radii = session.results[0].particles.radius[[0, -1]]
    assert np.pi * radii**2 == pytest.approx([12 * 18, 6 * 18], rel=0.03)
    for edit, expected in ((messages.Undo(), initial_review), (messages.Redo(), final_review)):
        for _ in edits:
            session.apply_edit(edit, 0)
        assert read_review(directory) == expected


def test_added_object_trains_after_its_source_image_is_gone(sample, tmp_path):
    stack_path = shutil.copy(sample / "stack_000.tif", tmp_path)
    directory = gi.analyze(stack_path, tmp_path / "result", mode="transmitted", radius=(5, 22), backend="cpu").folder
    with open_review_session(directory) as session:
        particles = session.results[0].particles
        row = int(np.argmax(particles.radius * particles.counted))
        session.apply_edit(messages.SetDeleted(keys=[(0, row)], is_deleted=True), 0)
        point = tuple(particles.centres[row, 1:].tolist())
        session.apply_edit(messages.AddObject(result=0, field=0, point=point, label="Fagus"), 0)
        session.apply_edit(messages.SetComplete(result=0, field=0, is_complete=True), 0)
    with open_labelled_inputs(directory, gi.Reading()) as inputs:
        (field,) = inputs.fields
        assert field.labels.tolist() == ["Fagus"]
        assert field.objects[0].polygon.mean(axis=0) * 0.3225 == pytest.approx(point, abs=1)
        assert inputs.drop_field_grains().grains.examples == []

    (tmp_path / "stack_000.tif").unlink()
    with open_labelled_inputs(directory, gi.Reading()) as inputs:
        (example,) = inputs.grains.examples
        _, particle = inputs.grains.load_example(example)
        assert (inputs.fields, example.label, example.index) == ([], "Fagus", len(particles))
        assert particle.radius[0] == pytest.approx(particles.radius[row], rel=0.1)


def test_retraining_proposes_names_and_missed_objects(sample, model_file, tmp_path):
    reference = gi.analyze(sample, tmp_path / "reference", model=model_file, backend="cpu")
    directory = gi.analyze(sample, tmp_path / "result", mode="transmitted", radius=(5, 22), least_score=0.93).folder
    with open_review_session(directory, backend="cpu") as session:
        radii = session.results[0].particles.radius
        assert len(radii) < reference.run["particles"]
        labels = np.where(radii > np.median(radii), "large", "small").tolist()
        set_labels(session, dict(enumerate(labels)) | {0: "single"})
        assert len({row.cluster for row in run_task(session, "similarity").particles}) == int(len(radii) ** 0.5)

        rows = run_task(session, "retraining").particles
        assert np.mean([row.proposed_label == labels[row.id] for row in rows if row.id > 0]) > 0.7
        candidate = next(row for row in rows if row.id < 0)
        update = set_labels(session, {candidate.id: "small"})
        assert candidate.id not in {row.id for row in update.particles}
        assert read_review(directory).added[len(radii)].centre[1:] == (candidate.y, candidate.x)
        assert candidate.id in {row.id for row in session.apply_edit(messages.Undo(), 0).particles}


def test_thumbnails_share_one_scale(session):
    result = session.results[0]
    crops = [result.load_crop(int(row)) for row in np.argsort(result.particles.radius)[[0, -1]]]
    longest_rays = [float(crop.particle.border.max()) for crop in crops]
    widths = [np.ptp(np.nonzero(render_thumbnail(crop, 30) != 236)[1]) for crop in crops]
    assert widths[0] / widths[1] == pytest.approx(longest_rays[0] / longest_rays[1], abs=0.05)


def test_click_outlines_a_confocal_grain():
    volume = gi.simulate_confocal_grain("Corylus", 1)
    expected = gi.locate(volume, "confocal")
    actual = outlines.trace_object(volume, expected.centres[0, 1:] + 2, None, (7, 18), "confocal")
    assert actual.radius == pytest.approx(expected.radius, rel=0.1)
    assert actual.centres == pytest.approx(expected.centres, abs=1.5)
