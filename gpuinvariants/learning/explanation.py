"""A SACO model's exemplars, and their contributions to the classification of a grain."""

from pathlib import Path

import numpy as np

from gpuinvariants.backend import choose_backend
from gpuinvariants.classify.classifier import Classifier, Prediction
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError
from gpuinvariants.io.atomic import write_output_file
from gpuinvariants.io.discovery import InputPaths
from gpuinvariants.io.images import Reading
from gpuinvariants.io.model_file import resolve_model
from gpuinvariants.io.outputs import EXEMPLAR_REPORT
from gpuinvariants.learning.batching import outline_batch
from gpuinvariants.learning.dataset import Example, ParticleDataset, find_unlabelled_dataset
from gpuinvariants.model import Model, resolve_channel
from gpuinvariants.report.exemplars import Explanation, write_exemplar_report
from gpuinvariants.saco.descriptor import (
    Saco,
    compute_feature_maps,
    compute_patch_codes,
    cut_aligned_images,
    describe_feature_maps,
)
from gpuinvariants.types import FilePath, FloatArray, VoxelSize

_EXEMPLARS_PER_GRAIN = 8
_MAX_GRAIN_COUNT = 200
_IMAGE_SIZE = 256  # pixels


def _compute_contributions(
    features: FloatArray, prediction: Prediction, classifier: Classifier, exemplar_count: int
) -> FloatArray:
    """Return the decrease of one grain's best decision value when each exemplar's features are set to their means.

    The features are two blocks with a column for each exemplar, followed by the grain's size.
    """
    is_ablated = np.zeros((exemplar_count, features.shape[1]), bool)
    is_ablated[:, :-1] = np.tile(np.eye(exemplar_count, dtype=bool), 2)
    ablated_features = np.where(is_ablated, classifier.centre, features)
    best_class = prediction.decisions.argmax()
    return prediction.decision - classifier.predict(ablated_features).decisions[:, best_class]


def _explain_example(dataset: ParticleDataset, example: Example, saco: Saco, classifier: Classifier) -> Explanation:
    volume, particle = outline_batch([dataset.load_example(example)], saco.mode, choose_backend("cpu"))
    feature_maps = compute_feature_maps(saco, volume, particle)
    features = describe_feature_maps(saco, feature_maps, particle.radius)
    prediction = classifier.predict(features)
    contributions = _compute_contributions(features, prediction, classifier, len(saco.coder.atoms))
    top_exemplars = np.argsort(-contributions)[:_EXEMPLARS_PER_GRAIN]
    patch_codes = compute_patch_codes(saco, feature_maps)[0]
    best_patches = np.abs(patch_codes[:, top_exemplars]).argmax(axis=0)
    return Explanation(
        name=example.name,
        label=prediction.label[0],
        best_label=prediction.best_label[0],
        picture=cut_aligned_images(saco, volume, particle, _IMAGE_SIZE)[0],
        exemplars=top_exemplars,
        parts=contributions[top_exemplars],
        places=saco.coder.grid[best_patches],
    )


@document_shared_parameters
def explain(
    model: Model | FilePath,
    out: FilePath,
    inputs: InputPaths = (),
    *,
    voxel_size: VoxelSize | None = None,
    pixels: bool = False,
    channel: int | None = None,
    scene: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> list[Explanation]:
    """Write an HTML page with a SACO model's exemplars, and with those that decided the class of each image.

    An exemplar's contribution is the decrease of the decision value when its code is set to the training mean.

    Parameters
    ----------
    model : Model or path
        A model of the kind "saco". Its channel is the default of `channel`.
    out : path
        The HTML file to write. It replaces only an earlier page of this kind.
    inputs : path or sequence of paths, optional
        Up to 200 images that each show one particle, or directories of them.
    %(reading)s

    Returns
    -------
    list of Explanation
        For each image: its `name`, `label` and `best_label`; the aligned `picture` (3, 256, 256); the indices of the
        eight `exemplars` with the largest contributions; those contributions as `parts`; and as `places` the
        positions (y, x) at which their codes are largest, from -1 to 1 across the picture.

    Examples
    --------
    >>> from shutil import copytree, ignore_patterns
    >>> for taxon in ("Ambrosia", "Corylus"):  # four grains of each
    ...     _ = copytree(f"demo/grains/{taxon}", f"grains/{taxon}", ignore=ignore_patterns("*_01?.*", "*[4-9].*"))
    >>> model = gi.train("grains", kind=gi.Saco(gi.saco.Backbone("builtin"), exemplars=20), mode="transmitted")
    >>> (explanation,) = gi.explain(model, "why.html", "grains/Corylus/grain_000.tif")
    >>> print(explanation.best_label, len(explanation.exemplars))
    Corylus 8
    """
    model = resolve_model(model)
    saco = model.descriptor
    if not isinstance(saco, Saco):
        raise InputError(
            f'model has a {type(saco).__name__} descriptor, without exemplars. Train one with kind="saco" '
            "(--kind saco)."
        )
    explanations = []
    if inputs:
        reading = Reading(voxel_size, pixels, resolve_channel(model, channel), scene, time, axes)
        dataset = find_unlabelled_dataset(inputs, reading)
        if len(dataset.examples) > _MAX_GRAIN_COUNT:
            raise InputError(f"inputs must have at most {_MAX_GRAIN_COUNT} images, not {len(dataset.examples)}.")
        dataset.load_headers_for_model(model)
        explanations = [_explain_example(dataset, example, saco, model.classifier) for example in dataset.examples]
    elif Reading(voxel_size, pixels, channel, scene, time, axes) != Reading():
        raise InputError(
            "voxel_size (--voxel-size), pixels, channel, scene and time apply to the images in inputs, which is empty. "
            "Give images, or omit these options."
        )
    with write_output_file(Path(out), EXEMPLAR_REPORT) as temporary_path:
        write_exemplar_report(temporary_path, saco, model.classes, explanations)
    return explanations
