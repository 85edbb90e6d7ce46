"""How a model labels objects that it was not trained on. Training measures this, and the intervals allow for it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuinvariants.types import FloatArray, IntArray, StringArray


@dataclass(frozen=True, eq=False)
class Validation:
    """Counts from held-out folds, with classes in the order of the model's `classes`.

    Large classes may be subsampled, so a row gives rates, and the row sums are no class frequencies.
    """

    confusion: IntArray
    """(classes, classes + 1): the found objects by true class and `label`. The last column has the rejected ones."""
    best_confusion: IntArray
    """(classes, classes): the same objects by true class and `best_label`."""
    radius_ranges: FloatArray
    """(classes, 2): the minimum and maximum radius of each class's training objects, in the model's unit."""
    missed: IntArray | None = None
    """(classes,): the annotated objects that are not in `confusion`, since they were not found. None for crops."""
    false_finds: IntArray | None = None
    """(classes + 1,): the finds without an annotation by `label`, with the rejected ones last. None for crops."""
    field_area: float | None = None
    """The area in which `false_finds` were counted, in the square of the model's unit. None for crops."""


def count_confusions(classes: Sequence[str], true_labels: StringArray, predicted_labels: StringArray) -> IntArray:
    """Return the (classes, classes + 1) counts by true and predicted label. The last column has all other labels."""
    index_by_name = {name: index for index, name in enumerate(classes)}
    rows = [index_by_name[name] for name in true_labels.tolist()]
    columns = [index_by_name.get(name, len(classes)) for name in predicted_labels.tolist()]
    counts = np.zeros((len(classes), len(classes) + 1), np.int64)
    np.add.at(counts, (np.array(rows, int), np.array(columns, int)), 1)
    return counts


def compute_radius_ranges(classes: Sequence[str], labels: StringArray, radii: FloatArray) -> FloatArray:
    """Return the (classes, 2) minimum and maximum of each class's `radii`."""
    class_radii = (radii[labels == name] for name in classes)
    return np.array([(values.min(), values.max()) for values in class_radii], np.float32)
