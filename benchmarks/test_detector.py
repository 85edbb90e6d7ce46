"""The learned detector beside a fine-tuned CNN, on the real annotated fields and on the same cores.

Each contender trains once on `train`. Its F1 on `test` is checked before its inference is timed.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.backend import choose_backend
from gpuinvariants.execution.workers import get_worker_count
from gpuinvariants.io.annotations.field import list_classes, mark_ignored_classes
from gpuinvariants.learning.detector import proposer, refiner
from gpuinvariants.learning.extraction import BatchRunner
from gpuinvariants.learning.labelled_inputs import LabelledInputs, open_labelled_inputs
from gpuinvariants.learning.scoring import Detections, compute_border_margin, match_field, summarize_matches
from gpuinvariants.learning.training import fit_model
from tests.compare import read_csv_rows

PEER_NAME = "ResNet-18 heatmap"
PEER_SCALES = {"ntnu": 0.3, "viability": 1.0, "maize-spores": 0.75}
UNSCORED_CLASSES = ["misc"]
MIN_F1 = 0.85


@dataclass
class AnnotatedSet:
    name: str
    directory: Path
    training: LabelledInputs
    test_fields: list

    def compute_f1(self, detections):
        fields = mark_ignored_classes(self.test_fields, UNSCORED_CLASSES)
        margin = compute_border_margin(fields)
        matches = [
            match_field(field, item.select_rows(~np.isin(item.labels, [*UNSCORED_CLASSES, "unknown"])), margin)
            for field, item in zip(fields, detections, strict=True)
        ]
        return summarize_matches(matches)["f1"]


@pytest.fixture(scope="module", params=PEER_SCALES)
def annotated_set(request, data_directory, is_small_run):
    if is_small_run and request.param != "viability":
        pytest.skip("one set is enough with --small")
    directory = data_directory / "annotated" / request.param
    with (
        open_labelled_inputs(directory / "train", gi.Reading()) as training,
        open_labelled_inputs(directory / "test", gi.Reading()) as test,
    ):
        if is_small_run:
            training = LabelledInputs([field for field in training.fields if field.objects][:2], training.grains)
        yield AnnotatedSet(request.param, directory, training, test.fields[: 2 if is_small_run else None])


@pytest.fixture(scope="module")
def trained():
    """The result of each timed training by (contender, set), so that the inference's case need not repeat it."""
    return {}


@pytest.fixture
def train_model(annotated_set, trained, is_small_run, monkeypatch):
    def train():
        if is_small_run:
            monkeypatch.setattr(refiner, "ROUND_COUNT", 2)
            monkeypatch.setattr(proposer, "_STEP_COUNTS", (20, 20))
            model = fit_model(annotated_set.training, runner=BatchRunner(choose_backend("cpu")))
        else:
            model = gi.train(annotated_set.directory / "train", backend="cpu")
        trained["model", annotated_set.name] = model
        return model

    return train


@pytest.fixture
def train_peer(annotated_set, trained, is_small_run):
    pytest.importorskip("timm")
    pytest.importorskip("torch").set_num_threads(get_worker_count(None))
    from benchmarks.cnn_detector import train_network

    def train():
        fields = annotated_set.training.fields
        options = {"step_count": 1, "pretrained": False} if is_small_run else {}
        network = train_network(fields, list_classes(fields), PEER_SCALES[annotated_set.name], **options)
        trained["peer", annotated_set.name] = network
        return network

    return train


def time_training(benchmark, annotated_set, train, contender):
    """Unlike `time_workload`, run only once: the peer takes minutes, and the inference's case checks the result."""
    benchmark.group = f"Training a detector on `{annotated_set.name}`"
    benchmark.extra_info.update(who=contender, peer=contender == PEER_NAME, each=1)
    return benchmark.pedantic(train)


def test_training(benchmark, annotated_set, train_model):
    assert time_training(benchmark, annotated_set, train_model, "cpu").detector


def test_peer_training(benchmark, annotated_set, train_peer):
    network = time_training(benchmark, annotated_set, train_peer, PEER_NAME)
    assert all(parameter.isfinite().all() for parameter in network.parameters())


def get_inference_title(annotated_set):
    return f"A field of `{annotated_set.name}` (all of `analyze`, and the peer's forward pass alone)"


def read_detections(result, fields):
    rows = read_csv_rows(result.folder / "particles.csv")
    stack_names = np.array([row["stack"] for row in rows], str)
    y, x, radii = (np.array([row[name] for row in rows], float) for name in ("y_px", "x_px", "radius_px"))
    detections = Detections(np.column_stack([y, x]), radii, np.array([row["label"] for row in rows], str))
    return [detections.select_rows(stack_names == field.paths[0].stem) for field in fields]


def test_analysis(time_workload, backend, annotated_set, trained, train_model, is_small_run, tmp_path):
    if is_small_run and backend.name == "cuda":
        pytest.skip("the emulator is too slow for real fields")
    model = trained.get(("model", annotated_set.name)) or train_model()
    fields = annotated_set.test_fields

    def analyze_fields():
        paths = [field.paths[0] for field in fields]
        return gi.analyze(paths, tmp_path / "result", model=model, backend=backend.name, overwrite=True)

    f1 = annotated_set.compute_f1(read_detections(analyze_fields(), fields))
    assert is_small_run or f1 > MIN_F1
    time_workload(
        get_inference_title(annotated_set),
        analyze_fields,
        lambda result: len(result.run["inputs"]) == len(fields),
        each=len(fields),
        rounds=1,
        f1=f1,
    )


def test_peer_forward_pass(time_workload, annotated_set, trained, train_peer, is_small_run):
    import torch

    from benchmarks.cnn_detector import convert_images, decode_outputs, read_scaled_image

    network = trained.get(("peer", annotated_set.name)) or train_peer()
    scale = PEER_SCALES[annotated_set.name]
    classes = list_classes(annotated_set.training.fields)
    images = [convert_images([read_scaled_image(field, scale)]) for field in annotated_set.test_fields]

    @torch.inference_mode()
    def run_network():
        return [network(image)[0] for image in images]

    f1 = annotated_set.compute_f1([decode_outputs(outputs, classes, scale) for outputs in run_network()])
    assert is_small_run or f1 > MIN_F1
    time_workload(
        get_inference_title(annotated_set),
        run_network,
        lambda outputs: all(values.isfinite().all() for values in outputs),
        peer=PEER_NAME,
        each=len(images),
        rounds=1,
        f1=f1,
    )
