"""The comparisons of Kong et al. as a Markdown table: `python -m benchmarks.saco_table DIRECTORY...`

Each dataset is split once, by slide. Everything is fitted to three quarters, and tested on the fourth.
"""

import itertools
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

import gpuinvariants as gi
from gpuinvariants.backend import choose_backend
from gpuinvariants.learning.extraction import BatchRunner, extract_features, resolve_descriptor
from gpuinvariants.learning.labelled_dataset import get_labels_and_groups, open_labelled_dataset
from gpuinvariants.saco.descriptor import (
    compute_feature_maps,
    cut_aligned_images,
    describe_feature_maps,
    fit_canonical_views,
    fit_exemplars,
    select_training_rows,
)

RUNNER = BatchRunner(choose_backend())
BATCH_SIZE = 64
RESNET50_STAGE_WIDTHS = (256, 512, 1024)

# The settings of each table row. The rows of one group share a pass through the network.
SETTING_GROUPS = [
    {
        "`saco`: SACO-II, aligned, 600 selected, spatial weights": {},
        "SACO-I": {"variant": 1},
        "SACO-II without spatial weights": {"spatial": False},
        "SACO-I without spatial weights": {"variant": 1, "spatial": False},
        "600 random exemplars": {"selected": False},
        "300 exemplars": {"exemplars": 300},
        "100 exemplars": {"exemplars": 100},
        "100 random exemplars": {"exemplars": 100, "selected": False},
    },
    {"without alignment": {"views": 0}},
    {"`--backbone builtin`": {"backbone": gi.saco.Backbone("builtin")}},
]


def run_backbone(dataset, saco):
    """Return the feature maps, small images for the exemplars' tiles, and the radii."""

    def process_batch(volume, particles):
        feature_maps = compute_feature_maps(saco, volume, particles).astype(np.float16)
        return feature_maps, cut_aligned_images(saco, volume, particles, size=8), particles.radius

    return RUNNER.map_batches(dataset, saco, process_batch)


def iterate_saco_features(dataset, class_indices, training_rows):
    """Yield the (name, features, descriptor) of each row in `SETTING_GROUPS`."""
    rows = training_rows[select_training_rows(class_indices[training_rows])]
    default_saco = resolve_descriptor(dataset, "saco", None)
    (views,) = RUNNER.map_batches(
        dataset.select_rows(rows), default_saco, lambda volume, particles: (gi.saco.grain_views(volume, particles),)
    )
    for settings_by_name in SETTING_GROUPS:
        shared_settings = next(iter(settings_by_name.values()))
        aligned = fit_canonical_views(replace(default_saco, **shared_settings), views, RUNNER.backend)
        feature_maps, images, radii = run_backbone(dataset, aligned)
        batches = [slice(start, start + BATCH_SIZE) for start in range(0, len(radii), BATCH_SIZE)]
        for name, settings in settings_by_name.items():
            saco = fit_exemplars(
                replace(aligned, **settings), feature_maps[rows], images[rows], class_indices[rows], RUNNER.backend
            )
            features = [describe_feature_maps(saco, feature_maps[batch], radii[batch]) for batch in batches]
            yield name, np.concatenate(features), saco


def iterate_baseline_features(dataset):
    """Yield the (name, features, descriptor) of the other table rows."""
    for kind in ("misp-thesis", "misp", "hybrid"):
        descriptor = resolve_descriptor(dataset, kind, None)
        features, _ = extract_features(dataset, descriptor, RUNNER)
        yield f"`{kind}`", features, descriptor

    # The hybrid's features end with each stage's mean over the whole grain, and then those over its centre.
    total_width = sum(RESNET50_STAGE_WIDTHS)
    grain_means = features[:, -2 * total_width : -total_width]
    yield "ResNet-50 alone, stages 2 and 3 averaged", grain_means[:, RESNET50_STAGE_WIDTHS[0] :], gi.Descriptor()


def measure_accuracies(directory):
    with open_labelled_dataset(directory, gi.Reading()) as dataset:
        labels, groups = get_labels_and_groups(dataset)
        _, class_indices = np.unique(labels, return_inverse=True)
        splitter = StratifiedGroupKFold(4, shuffle=True, random_state=0)
        training_rows, test_rows = next(splitter.split(labels, labels, groups))

        accuracies = {}
        saco_rows = iterate_saco_features(dataset, class_indices, training_rows)
        for name, features, descriptor in itertools.chain(saco_rows, iterate_baseline_features(dataset)):
            classifier = gi.fit_classifier(
                features[training_rows],
                labels[training_rows],
                groups[training_rows],
                descriptor.blocks(features.shape[1]),
                gi.Training(descriptor.method),
            )
            accuracies[name] = np.mean(classifier.predict(features[test_rows]).best_label == labels[test_rows])
        return accuracies


if __name__ == "__main__":
    columns = {Path(directory).name: measure_accuracies(directory) for directory in sys.argv[1:]}
    print("| accuracy, % |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for row_name in next(iter(columns.values())):
        print(f"| {row_name} |", " | ".join(f"{100 * column[row_name]:.1f}" for column in columns.values()), "|")
