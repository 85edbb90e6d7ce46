"""Every feature has a unique name that says what it measures."""

import re
from pathlib import Path

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.descriptors.haar_integrals import CoOccurrence, PlanarThreePoint, TwoPoint
from gpuinvariants.pipeline.stages import count_features

STORED_MODELS = sorted((Path(__file__).parent.parent / "stored/format-1").rglob("*.model"))
DOCUMENTED_WORDS = set(re.findall(r"[a-z]+", (Path(__file__).parents[2] / "docs/features.md").read_text("utf-8")))


def check_names(descriptor):
    feature_count = count_features(descriptor)
    names = descriptor.get_feature_names(feature_count)
    assert len(set(names)) == len(names) == feature_count == len(descriptor.get_feature_weights(feature_count))
    assert all(name.isidentifier() for name in names)
    assert set(re.findall(r"[a-z]+", " ".join(names))) <= DOCUMENTED_WORDS


@pytest.mark.parametrize("path", STORED_MODELS, ids=lambda path: path.stem)
def test_each_kind_has_unique_documented_names(path):
    check_names(gi.load_model(path).descriptor)


@pytest.mark.parametrize("descriptor", [gi.Misp(), TwoPoint(2), CoOccurrence(2), PlanarThreePoint(3)], ids=repr)
def test_names_distinguish_colours_and_channels(descriptor):
    check_names(descriptor)


def test_names_point_at_the_right_columns():
    """A three-lobed outline of radius 20, around a uniform disc."""
    y, x = np.indices((81, 81)) - 40
    volume = gi.Volume(200.0 - 100 * (np.hypot(y, x) < 20), in_pixels=True)
    border = 20 * (1 + 0.1 * np.cos(3 * np.linspace(0, 2 * np.pi, 64, endpoint=False, dtype=np.float32)))
    particles = gi.Particles(np.float32([[0, 40, 40]]), border[None], np.ones(1, np.float32))
    descriptor = gi.Misp(colour=False, layers=False)
    (features,) = descriptor.describe(volume, particles)
    values = dict(zip(descriptor.get_feature_names(len(features)), features, strict=True))
    assert values["size"] == pytest.approx(np.log(20), abs=0.01)
    assert max(range(1, 13), key=lambda term: values[f"outline_term{term}"]) == 3
    assert values["outline_max"] == pytest.approx(np.log(1.1), abs=0.01)
    assert values["edge_direction_scale2_shell10_direction0"] > 10 * values["edge_direction_scale2_shell0_direction0"]


def test_weights_give_each_block_its_share_of_the_squared_distance():
    descriptor = gi.Misp3D()
    squared_weights = descriptor.get_feature_weights(759) ** 2
    blocks = descriptor.blocks(759)
    shares = np.add.reduceat(squared_weights, np.cumsum([0, *(block.size for block in blocks[:-1])]))
    np.testing.assert_allclose(shares, [block.weight for block in blocks], rtol=1e-5)


def test_transformer_returns_the_names():
    transformer = gi.Invariants(mode="transmitted").fit([gi.simulate_grain("Urtica", seed) for seed in range(2)])
    assert transformer.get_feature_names_out()[:3].tolist() == ["size", "contrast", "outline_term1"]
