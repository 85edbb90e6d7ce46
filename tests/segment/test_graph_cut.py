import numpy as np
import pytest
from gpuinvariants.cpu_fallback import find_optimal_surfaces
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

import gpuinvariants as gi
from gpuinvariants.segment.graph_cut import build_neighbour_table, get_neighbour_pairs

SAMPLE_COUNT = 4
RAY_COUNT = 50


def solve_linear_programme(gains, stiffness):
    """Return the optimum over one variable in [0, 1] for each sample, and one for each step between adjacent rays."""
    first_rays, second_rays = get_neighbour_pairs(RAY_COUNT)
    nodes = np.arange(gains.size).reshape(gains.shape)
    identity = sparse.eye_array(gains.size, format="csr")
    lateral_differences = identity[nodes[:, first_rays].ravel()] - identity[nodes[:, second_rays].ravel()]
    radial_differences = identity[RAY_COUNT:] - identity[:-RAY_COUNT]
    step_count = lateral_differences.shape[0]
    constraints = sparse.block_array([[lateral_differences, -sparse.eye_array(step_count)], [radial_differences, None]])
    costs = np.concatenate([-gains.ravel(), np.full(step_count, stiffness)])
    return -optimize.linprog(costs, constraints, np.zeros(constraints.shape[0]), bounds=(0, 1)).fun


@given(seed=st.integers(0, 10**6), stiffness=st.sampled_from([0, 0.125, 0.5]))
def test_cut_attains_the_optimum_of_the_linear_programme(seed, stiffness):
    gains = np.rint(np.random.default_rng(seed).normal(size=(SAMPLE_COUNT, RAY_COUNT)) * 16) / 16
    neighbours = build_neighbour_table(RAY_COUNT)
    (inside_counts,) = find_optimal_surfaces(np.int32(16 * gains[None]), neighbours, round(16 * stiffness))

    first_rays, second_rays = get_neighbour_pairs(RAY_COUNT)
    enclosed_gain = gains[np.arange(SAMPLE_COUNT)[:, None] < inside_counts].sum()
    step_cost = stiffness * np.maximum(inside_counts[first_rays] - inside_counts[second_rays], 0).sum()
    assert enclosed_gain - step_cost == pytest.approx(solve_linear_programme(gains, stiffness))


@pytest.mark.parametrize("is_hollow", [False, True])
def test_axes_and_volume_of_an_ellipsoid(is_hollow):
    offsets = np.moveaxis(np.indices((30, 60, 70)), 0, 3) * (1.5, 1, 1) - (22, 29, 36)
    relative_radii = np.linalg.norm(offsets / (13, 16, 22), axis=3)
    grey = np.clip((1 - relative_radii) * 16 + 0.5, 0, 1)
    if is_hollow:
        grey -= np.clip((0.75 - relative_radii) * 16 + 0.5, 0, 1)
    measures = gi.measure(gi.locate(gi.Volume(grey, (1.5, 1, 1)), "confocal"))
    axes = [measures[f"{name}_axis_{{unit}}"][0] for name in ("minor", "middle", "major")]
    np.testing.assert_allclose(axes, (26, 32, 44), rtol=0.03)
    assert measures["volume_{unit}3"][0] == pytest.approx(4 / 3 * np.pi * 13 * 16 * 22, 0.05)
