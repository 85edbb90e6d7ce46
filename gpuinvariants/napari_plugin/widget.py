"""The dock widget: it collects the options, runs a step in a worker thread, and shows the result."""

import functools
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
from magicgui import widgets
from napari.layers import Image, Labels, Layer
from napari.qt.threading import FunctionWorker
from napari.utils.notifications import notification_manager, show_error
from qtpy.QtCore import Signal  # type: ignore[attr-defined]
from qtpy.QtWidgets import QVBoxLayout, QWidget

from gpuinvariants.defaults import DEFAULT_MIN_SCORE
from gpuinvariants.errors import BackendError, InputError
from gpuinvariants.napari_plugin import steps
from gpuinvariants.napari_plugin.layers import LayerData, LayerSnapshot
from gpuinvariants.napari_plugin.options import Options, parse_channel, parse_radius, parse_voxel_size
from gpuinvariants.types import MODES

_STEPS: dict[str, tuple[Callable[..., LayerData], str]] = {
    "Detect": (steps.detect_particles, "Find and outline the image's particles, and classify them if there is a model"),
    "Outline": (steps.outline_labels, "Move the border of each approximate label onto its particle's wall"),
    "Measure": (steps.measure_labels, "Add each label's size, shape, intensities and invariants to its features"),
    "Classify": (steps.classify_labels, "Add each label's class to its features, and colour it by class"),
}
_MULTICHANNEL_STEPS = ("Measure", "Classify")
_COMMAND_LINE_OPTION = re.compile(r" \(--[^)]*\)")


class _CancelledError(Exception):
    pass


def format_error(error: Exception) -> str:
    """Return the message without its command-line options, and with parameters spelled as the widget's fields."""
    return _COMMAND_LINE_OPTION.sub("", str(error)).replace("voxel_size", "voxel size").replace("=True", "")


class ParticleWidget(QWidget):
    _progress_changed = Signal(int, int)

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self._is_cancelled = threading.Event()
        self.form = self._create_form()
        self.buttons = {name: widgets.PushButton(text=name, tooltip=tooltip) for name, (_, tooltip) in _STEPS.items()}
        for name, button in self.buttons.items():
            button.changed.connect(lambda _, name=name: self._start_step(name))
        self.progress_bar = widgets.ProgressBar()
        self.cancel_button = widgets.PushButton(text="Cancel")
        self.cancel_button.changed.connect(lambda _: self._is_cancelled.set())
        self.status = widgets.Label()
        self._progress_changed.connect(self._show_progress)

        layout = QVBoxLayout(self)
        layout.addWidget(self.form.native)
        self._rows: list[Any] = [
            widgets.Container(widgets=row, layout="horizontal", labels=False)
            for row in (list(self.buttons.values()), [self.progress_bar, self.cancel_button], [self.status])
        ]
        for row in self._rows:
            layout.addWidget(row.native)
        layout.addStretch()
        self._set_running(False)
        for event_name in ("inserted", "removed", "moved", "renamed"):
            getattr(napari_viewer.layers.events, event_name).connect(self._update_layer_choices)

    def _create_form(self) -> Any:
        def list_layers(layer_type: type[Layer]) -> Callable[[object], list[tuple[str, Layer]]]:
            return lambda _: [(layer.name, layer) for layer in self._viewer.layers if isinstance(layer, layer_type)]

        form: Any = widgets.Container(
            widgets=[
                widgets.ComboBox(name="image", choices=list_layers(Image)),
                widgets.Select(name="more_channels", choices=list_layers(Image), tooltip="For Measure and Classify"),
                widgets.ComboBox(name="labels_layer", label="labels", choices=list_layers(Labels)),
                widgets.FileEdit(name="model", nullable=True, tooltip="A file that `gpuinvariants train` wrote"),
                widgets.ComboBox(name="mode", choices=[("default", None), *((mode, mode) for mode in MODES)]),
                widgets.LineEdit(name="radius"),
                widgets.FloatSpinBox(name="least_score", value=DEFAULT_MIN_SCORE, min=0.01, max=1, step=0.05),
                widgets.LineEdit(name="voxel_size"),
                widgets.LineEdit(name="channel"),
                widgets.ComboBox(name="backend", choices=["auto", "cuda", "cpu"]),
                widgets.CheckBox(name="pixels", tooltip="Lengths are in pixels instead of micrometres"),
                widgets.CheckBox(name="invariants", value=True, tooltip="Measure also computes the invariants"),
            ]
        )
        form["more_channels"].max_height = 60
        form["radius"].native.setPlaceholderText("MIN,MAX; or the model's")
        form["voxel_size"].native.setPlaceholderText("Z,Y,X in µm; or the layer's")
        form["channel"].native.setPlaceholderText("From 0; or the model's")
        return form

    def _update_layer_choices(self) -> None:
        self.form.reset_choices()

    def _read_options(self) -> Options:
        values = self.form.asdict()
        return Options(
            model_path=None if values["model"] in (None, Path()) else values["model"],
            mode=values["mode"],
            radius=parse_radius(values["radius"]),
            least_score=values["least_score"],
            voxel_size=parse_voxel_size(values["voxel_size"]),
            pixels=values["pixels"],
            channel=parse_channel(values["channel"]),
            invariants=values["invariants"],
            backend=values["backend"],
        )

    def _take_snapshots(self, step_name: str) -> list[LayerSnapshot]:
        """Return the image, and the labels if the step needs them."""
        take_snapshot = functools.partial(LayerSnapshot.from_layer, world_point=self._viewer.dims.point)
        image = self.form["image"].value
        if image is None:
            raise InputError(f"{step_name} needs an Image layer. Open an image first.")
        image_snapshot = take_snapshot(image)
        if step_name in _MULTICHANNEL_STEPS:
            others = [take_snapshot(layer) for layer in self.form["more_channels"].value if layer is not image]
            image_snapshot = image_snapshot.add_channels(others)
        if step_name == "Detect":
            return [image_snapshot]
        labels = self.form["labels_layer"].value
        if labels is None:
            raise InputError(f"{step_name} needs a Labels layer. Run Detect first, or add one.")
        return [image_snapshot, take_snapshot(labels)]

    def _start_step(self, step_name: str) -> None:
        try:
            arguments = (*self._take_snapshots(step_name), self._read_options(), self._report_progress)
        except InputError as error:
            show_error(format_error(error))
            return

        def run_step() -> LayerData | str | None:
            try:
                return _STEPS[step_name][0](*arguments)
            except _CancelledError:
                return None
            except (InputError, BackendError, OSError) as error:  # napari shows any other with its traceback
                return format_error(error)

        self._is_cancelled.clear()
        self._set_running(True)
        self._worker = FunctionWorker(run_step)
        self._worker.returned.connect(functools.partial(self._show_outcome, self.form["labels_layer"].value))
        self._worker.errored.connect(
            lambda error: notification_manager.receive_error(type(error), error, error.__traceback__)
        )
        self._worker.finished.connect(lambda: self._set_running(False))
        self._worker.start()

    def _report_progress(self, finished_count: int, total_count: int) -> None:
        """Called in the worker thread."""
        if self._is_cancelled.is_set():
            raise _CancelledError
        self._progress_changed.emit(finished_count, total_count)

    def _show_progress(self, finished_count: int, total_count: int) -> None:
        self.progress_bar.native.setRange(0, total_count if finished_count else 0)  # 0 is Qt's busy indicator
        self.progress_bar.native.setValue(finished_count)

    def _set_running(self, is_running: bool) -> None:
        button_row, progress_row, _ = self._rows
        button_row.enabled = not is_running
        progress_row.visible = is_running
        self._show_progress(0, 0)
        if is_running:
            self.status.value = ""

    def _show_outcome(self, labels: Labels | None, outcome: LayerData | str | None) -> None:
        """`outcome` is a step's result, an error message, or None after cancellation."""
        if outcome is None:
            self.status.value = "Cancelled"
            return
        if isinstance(outcome, str):
            show_error(outcome)
            return
        if outcome.data is None and labels is not None:
            labels.features = outcome.attributes["features"]
            if outcome.attributes["colormap"] is not None:
                labels.colormap = outcome.attributes["colormap"]
        else:
            self.form["labels_layer"].value = self._viewer.add_layer(Layer.create(*outcome))
        self.status.value = f"{len(outcome.attributes['features'])} objects"
