"""A user's session in a real napari window, as a script: `test_viewer.py` gives it a process and a display."""

import io
import sys
import threading
import time
import tomllib
from contextlib import redirect_stderr, redirect_stdout
from importlib.resources import files
from pathlib import Path

import napari
import numpy as np
from napari.utils.notifications import notification_manager
from npe2 import PluginManager, PluginManifest
from qtpy.QtWidgets import QApplication

import gpuinvariants as gi
from gpuinvariants.napari_plugin import steps
from tests.compare import read_csv_rows

TIMEOUT_SECONDS = 120


def register_plugin():
    """Follow the entry point in pyproject.toml, unless the installed package has it."""
    manager = PluginManager.instance()
    manager.discover()
    if "gpuinvariants" not in manager:
        project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
        package, file_name = project["entry-points"]["napari.manifest"]["gpuinvariants"].split(":")
        manager.register(PluginManifest.from_file(str(files(package) / file_name)))


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        QApplication.processEvents()
        time.sleep(0.01)


def click_and_wait(widget, step_name):
    """Return the messages of the new notifications."""
    notification_count = len(notification_manager.records)
    widget.buttons[step_name].native.click()
    wait_until(widget.buttons[step_name].native.isEnabled)
    return [record.message for record in notification_manager.records[notification_count:]]


def check_errors(viewer, widget, stack):
    assert click_and_wait(widget, "Detect") == ["Detect needs an Image layer. Open an image first."]
    image = viewer.add_image(stack.grey, name="stack", scale=stack.voxel_size, translate=(0, 40, -25), units="um")
    (message,) = click_and_wait(widget, "Detect")
    assert message.startswith("stack is 3D. Set mode to 'transmitted' for a bright-field focus stack"), message
    assert list(viewer.layers) == [image]


def check_steps(viewer, widget, model_path, expected_classes):
    widget.form["mode"].value = "transmitted"
    widget.form["radius"].value = ",".join(map(str, gi.load_model(model_path).radius))
    assert click_and_wait(widget, "Detect") == []
    labels = viewer.layers["stack particles"]
    assert labels.translate.tolist() == [40, -25]
    widget.form["model"].value = model_path
    assert click_and_wait(widget, "Classify") == []
    assert click_and_wait(widget, "Measure") == []
    assert widget.status.value == f"{len(expected_classes)} objects"
    assert labels.features["class"].tolist() == expected_classes
    assert "ch0_intensity_mean" in labels.features
    row = labels.features.iloc[0]
    status = labels.get_status((row["y_um"] + 40, row["x_um"] - 25), world=True)
    assert f"class: {expected_classes[0]}" in str(status)
    assert click_and_wait(widget, "Outline") == []
    assert np.mean(viewer.layers["stack outlines"].data == labels.data) > 0.99


def check_progress_and_cancellation(viewer, widget):
    """The worker is held after its first progress report, while the window handles a click on Cancel."""
    may_continue = threading.Event()
    measure_regions = steps.measure_regions

    def measure_after_pause(*arguments, progress, **options):
        progress(1, 4)
        assert may_continue.wait(TIMEOUT_SECONDS)
        return measure_regions(*arguments, progress=progress, **options)

    steps.measure_regions = measure_after_pause
    widget.buttons["Measure"].native.click()
    wait_until(lambda: widget.progress_bar.native.text() == "25%")
    widget.cancel_button.native.click()
    may_continue.set()
    wait_until(widget.buttons["Measure"].native.isEnabled)
    assert widget.status.value == "Cancelled"
    assert "ch0_intensity_mean" not in viewer.layers["stack outlines"].features


def check_unexpected_error(widget):
    steps.measure_regions = lambda *arguments, **options: 1 / 0
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):  # this traceback is expected
        messages = click_and_wait(widget, "Measure")
    assert messages == ["division by zero"]


def check_reader(viewer, result_directory):
    viewer.layers.clear()
    _, labels = viewer.open(result_directory, plugin="gpuinvariants")
    pixels = viewer.screenshot(flash=False).reshape(-1, 4)[:, :3].astype(int)
    assert np.mean(np.ptp(pixels, axis=1) > 40) > 0.005  # the coloured particles on the grey image
    assert len(labels.features) == len(read_csv_rows(result_directory / "particles.csv"))


if __name__ == "__main__":
    stack_path, model_path, result_directory = map(Path, sys.argv[1:])
    register_plugin()
    viewer = napari.Viewer()
    _, widget = viewer.window.add_plugin_dock_widget("gpuinvariants", "Particles")
    rows = read_csv_rows(result_directory / "particles.csv")
    check_errors(viewer, widget, gi.read(stack_path, backend="cpu"))
    check_steps(viewer, widget, model_path, [row["label"] for row in rows if row["stack"] == stack_path.stem])
    check_progress_and_cancellation(viewer, widget)
    check_unexpected_error(widget)
    check_reader(viewer, result_directory)
    viewer.close()
