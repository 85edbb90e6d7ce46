"""The review page, in real browsers."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest

from gpuinvariants.io.labels import read_labels, read_review, write_labels
from gpuinvariants.io.results import read_run
from gpuinvariants.pipeline.review import read_reviewed_result
from tests.labeling.review_page import open_page
from tests.labeling.server_process import run_server


def is_on_screen(page, selector, width, height):
    box = page.get_box(selector)
    return box["width"] > 0 and min(box["left"], box["top"], width - box["right"], height - box["bottom"]) >= 0


def test_typed_names_are_saved_as_text_and_undone_after_a_reload(directory, server, page):
    for key in ("Shift+ArrowRight", "Control+ArrowRight"):
        page.press_key(key)
    page.type_text("Fagus\n")  # its letters are no shortcuts
    page.wait_for_status("Labelled 3 particles as Fagus")
    page.type_text("Qu")
    page.click("h1")  # abandons the half-typed name
    page.type_text("\n<b>x</b>\n\n <B>X</B>\n\n=1+1\n")
    page.wait_for_status("as =1+1")
    assert Counter(read_labels(directory).values()) == {"Fagus": 3, "<b>x</b>": 2, "=1+1": 1}
    page.wait_for_text("figure .name", "<b>x</b>")
    assert page.get_texts("b") == []

    class_keys = page.get_texts("#names .class-name")
    page.reload()
    page.wait_until_loaded()
    assert class_keys == page.get_texts("#names .class-name")
    page.map_elements("#undo", "(button) => button.focus()")
    page.press_key("Enter")
    page.wait_for_status("Undone: Labelled 1 particle as =1+1")

    page.click("h1")
    page.type_text("Unknown\n")
    page.wait_for_text("#error", "Not saved: 'Unknown'")
    server.kill()
    page.press_key("2")
    page.wait_for_text("#error", "Not saved: gpuinvariants label is no longer running")
    assert Counter(read_labels(directory).values()) == {"Fagus": 3, "<b>x</b>": 2}


def test_filters_renaming_and_a_second_tab(open_tab, directory, server, page):
    particles = read_reviewed_result(directory).particles
    taxon = Counter(label for label in particles.label.tolist() if label != "unknown").most_common(1)[0][0]
    first_id, second_id, *_ = taxon_ids = np.flatnonzero(particles.label == taxon).tolist()
    page.set_value("[name=className]", f"={taxon.lower()}")
    assert set(page.get_shown_ids()) == set(taxon_ids)
    page.set_value("[name=className]", "*")
    page.set_value("[name=certainty]", "10")
    assert set(page.get_shown_ids()) == set(np.argsort(particles.certainty)[: -(-len(particles) // 10)].tolist())
    page.set_value("[name=certainty]", "100")
    page.click("h1")

    page.go_to_particle(first_id)
    page.type_text("fagus\n")
    page.go_to_particle(second_id)
    page.press_key("Space")
    page.wait_for_status(f"as {taxon}")
    page.set_value("[name=state]", "disagreeing")
    assert set(page.get_shown_ids()) == {first_id}

    page.click("[title='Rename or merge fagus']")
    page.type_text("Fagus\n")
    page.wait_for_status("Renamed fagus to Fagus, changing 1 label")
    assert read_labels(directory) == {first_id: "Fagus", second_id: taxon}

    with open_page(open_tab, f"{server.url}#{first_id}") as other_page:
        other_page.wait_for_text("#details", "You: Fagus")
        other_page.type_text("Tilia\n")
        other_page.wait_for_status("replacing 1 other label")
    page.wait_for_text("#details", "You: Tilia")


def test_layout_with_many_classes_and_the_focus_view(open_tab, directory):
    run = read_run(directory)
    write_labels(directory, {index: f"Taxon {index}" for index in range(run["particles"])})
    with run_server(directory) as server, open_page(open_tab, server.url) as page:
        page.wait_for_text("#layer", "of 30")
        assert page.map_elements("#focus-layer", "(slider) => [slider.min, slider.max]") == [["0", "29"]]
        page.set_value("#focus-layer", "10")
        page.click("h1")
        page.type_text("..,")
        page.wait_for_text("#layer", "plane 12 ")
        swipe = "view => { for (let i = 0; i < 40; i++) view.dispatchEvent(new WheelEvent('wheel', {deltaY: 2})); }"
        page.map_elements("#focus-view", swipe)
        assert page.get_texts("#layer") == ["plane 13 of 30"]

        assert len(page.get_texts("#names .class-name")) > 24
        page.type_text("unknown\n")
        page.wait_for_text("#error", "Not saved:")
        for width, height in ((1366, 650), (390, 780)):
            page.resize(width, height)
            for selector in ("#undo", "#error", "#name", "#focus", "#retrain"):
                assert is_on_screen(page, selector, width, height), selector
            assert page.get_box("#gallery")["height"] > height / 3


def test_field_tools_resize_split_add_and_exclude_an_area(directory, page):
    result = read_reviewed_result(directory)
    stack = result.run["inputs"][0]
    pixel_size = stack["voxel_size_um"][2]
    particles = result.particles
    particle_id = int(np.argmax(particles.radius * particles.counted * (particles.stack_indices == 0)))
    _, y, x = particles.centres[particle_id]
    radius = particles.radius[particle_id]

    def locate(y_offset, x_offset):
        """Return the screen position of an offset from the particle's centre, in radii."""
        row, column = (y + y_offset * radius) / pixel_size, (x + x_offset * radius) / pixel_size
        return page.get_screen_position(stack["shape"], row, column)

    page.go_to_particle(particle_id)
    page.click("#show-fields")
    page.wait_for_field()
    page.drag_mouse(locate(1, 1), locate(1.5, 1.5))
    page.wait_for_status(f"Resized object {particle_id}")
    assert read_reviewed_result(directory).particles.radius[particle_id] == pytest.approx(1.5 * radius, rel=0.05)
    page.press_key("Control+z")

    page.click("button[data-tool=split]")
    page.wait_for_status("Undone")
    page.drag_mouse(locate(-1.2, 0.1), locate(1.2, 0.1))
    page.wait_for_status(f"Split object {particle_id}")
    page.press_key("Delete")
    page.wait_for_status("Deleted 2 objects")

    page.click("button[data-tool=add]")
    page.drag_mouse(locate(0.2, -0.2))
    page.type_text("Fagus\n")  # before the outline has arrived
    page.wait_for_status("as Fagus")
    added = read_reviewed_result(directory).particles
    assert added.label[-1] == "Fagus"
    assert added.radius[-1] == pytest.approx(radius, rel=0.1)
    assert added.centres[-1, 1:] == pytest.approx((y, x), abs=0.1 * radius)

    page.click("button[data-tool=unsampled]")
    page.drag_mouse(locate(-1, -1), locate(1, 1))
    page.wait_for_status("not sampled")
    assert not read_reviewed_result(directory).particles.counted[-1]
    page.click("#complete")
    page.wait_for_status("as complete")
    assert read_review(directory).complete == [stack["stack"]]
    page.wait_until_counted()
    lost_area_mm2 = result.run["area_mm2"] - read_run(directory)["area_mm2"]
    assert 0.2 < lost_area_mm2 * 1e6 / (2 * radius) ** 2 < 1.1  # a part can lie in the margin


def test_gallery_works_without_the_source_images(open_tab, directory, tmp_path):
    run = json.loads((directory / "run.json").read_text())
    for stack in run["inputs"]:
        stack["files"] = [str(tmp_path / "gone.tif")]
    (directory / "run.json").write_text(json.dumps(run))
    other_directory = shutil.copytree(directory, tmp_path / "tuesday" / "result")
    with run_server(directory, other_directory) as server, open_page(open_tab, server.url) as page:
        assert page.get_texts("[name=result] option")[1:] == [
            f"{tmp_path.name}/result",
            "tuesday/result",
        ]
        page.type_text("#tuesday/result#3\nFagus\n")
        page.wait_for_status("as Fagus")
        assert read_labels(other_directory) == {3: "Fagus"}
        page.wait_for_text("#details", "Source image gone")
        for selector in ("#focus-image", ".current img"):
            assert page.map_elements(selector, "(image) => image.decode().then(() => image.naturalWidth)")[0] > 100
        page.click("#show-fields")
        page.wait_for_text("#field-notice", "gone.tif is gone")
