from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuinvariants.io.annotations.field import AnnotatedField, AnnotatedObject, mark_ignored_classes
from gpuinvariants.learning.scoring import (
    UNMATCHED,
    Detections,
    compute_border_margin,
    match_circles,
    match_field,
    summarize_matches,
)


def create_field(*objects):
    items = tuple(AnnotatedObject(label, (y - r, x - r, y + r, x + r)) for label, y, x, r in objects)
    return AnnotatedField((Path("a.png"),), "a", (200, 300), items)


def create_detections(*rows):
    values = np.array([row[1:] for row in rows], float).reshape(-1, 3)
    return Detections(values[:, :2], values[:, 2], np.array([row[0] for row in rows], str))


def test_outcomes_and_rates_follow_the_definition():
    objects = [("a", 50, 50, 10), ("a", 50, 100, 10), ("a", 50, 150, 10), ("b", 100, 50, 10), ("b", 5, 50, 10)]
    (field,) = mark_ignored_classes([create_field(*objects, ("Misc", 150, 50, 30))], ["misc"])
    detections = create_detections(
        ("a", 50, 58, 10),  # a duplicate, because the next one is closer
        ("a", 50, 52, 19),
        ("b", 50, 100, 10),  # misclassified
        ("a", 50, 150, 21),  # too large, so its object is missed
        ("b", 100, 59, 6),
        ("a", 11, 50, 10),  # its object is in the margin
        ("a", 150, 50, 30),  # its object is ignored
        ("a", 100, 295, 10),  # in the margin
    )
    assert compute_border_margin([field]) == 10
    summary = summarize_matches([match_field(field, detections, margin=10)])
    class_rates = summary.pop("classes")
    assert summary == {
        **{"annotated": 4, "counted": 5, "correct": 2, "missed": 1, "misclassified": 1, "false_finds": 2},
        **{"precision": 2 / 5, "recall": 2 / 4, "f1": pytest.approx(4 / 9), "count_error": 1 / 4},
    }
    assert {
        name: (rates["precision"], rates["recall"], rates["count_error"]) for name, rates in class_rates.items()
    } == {
        "a": (1 / 3, 1 / 3, 0),
        "b": (1 / 2, 1, 1),
    }


def test_empty_field_has_undefined_rates():
    summary = summarize_matches([match_field(create_field(), create_detections(), margin=10)])
    assert (summary["annotated"], summary["f1"], summary["classes"]) == (0, None, {})


@settings(deadline=None, derandomize=True, max_examples=40)
@given(st.integers(0, 2**32 - 1))
def test_matching_equals_an_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    centres, object_centres = rng.uniform(0, 60, (2, 20, 2))
    radii, object_radii = rng.uniform(3, 14, (2, 20))
    object_radii[:4] = np.nan
    pairs = []
    for row, column in np.ndindex(20, 20):
        radius = radii[row] if column < 4 else object_radii[column]
        distance = np.linalg.norm(centres[row] - object_centres[column]) / radius
        if distance <= 1 and 0.5 <= radii[row] / radius <= 2:
            pairs.append((distance, row, column))
    expected = [UNMATCHED] * 20
    for _, row, column in sorted(pairs):
        if expected[row] == UNMATCHED and column not in expected:
            expected[row] = column
    assert match_circles(centres, radii, object_centres, object_radii).tolist() == expected
