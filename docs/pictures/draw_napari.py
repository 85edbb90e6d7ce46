"""Draws the picture of docs/napari.md from simulated data, on a virtual display: `make pictures`."""

import tempfile
from pathlib import Path

import napari
from PIL import Image
from qtpy.QtWidgets import QApplication

import gpuinvariants as gi
from tests.napari_plugin.viewer_session import click_and_wait, register_plugin


def draw_viewer(model_path):
    register_plugin()
    viewer = napari.Viewer()
    viewer.window.resize(1400, 940)
    _, widget = viewer.window.add_plugin_dock_widget("gpuinvariants", "Particles")
    stack, _ = gi.simulate_stack(5, grains=10, dust_particles=4, shape=(24, 520, 860))
    viewer.add_image(stack.grey, name="stack", scale=stack.voxel_size, units="um")
    widget.form["model"].value = model_path
    click_and_wait(widget, "Detect")
    widget.form["model"].line_edit.value = model_path.name
    viewer.layers["stack particles"].contour = 4
    viewer.layers["stack particles"].opacity = 1
    dock, _ = viewer.window.add_plugin_dock_widget("napari", "Features table widget")
    viewer.window.add_dock_widget(dock.inner_widget(), name="Features", area="bottom")
    dock.hide()
    for _ in range(20):
        QApplication.processEvents()
    viewer.reset_view()
    screenshot = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False))
    screenshot.convert("RGB").save(Path(__file__).with_name("napari.jpg"), quality=85)
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        gi.simulate_grains(Path(directory, "grains"), each=20)
        gi.save_model(gi.train(Path(directory, "grains"), mode="transmitted"), Path(directory, "pollen.model"))
        draw_viewer(Path(directory, "pollen.model"))
