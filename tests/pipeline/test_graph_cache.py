"""A captured graph gives the same bits as the step that it replaces."""

import gc
from dataclasses import replace

import numpy as np
import pytest
from gpuinvariants.kernels import graph

import gpuinvariants as gi
from conftest import REAL_GPU
from gpuinvariants import backend as backends
from gpuinvariants import graph_cache
from gpuinvariants.execution.workers import map_in_threads
from gpuinvariants.pipeline.volume_analysis import analyze_volume
from gpuinvariants.volume import make_float32_array
from tests.correct import faults
from tests.cuda_on_cpu.races import GraphRaceError


@graph_cache.capture_graph
def scale_borders(volume, particles, factor):
    scale = volume.backend.get_constant(make_float32_array, factor) + volume.grey.mean()
    return replace(particles, border=particles.border * scale), particles.score.max()


def make_circles(count, cuda):
    return gi.Particles.from_circles(np.zeros((count, 3)), np.arange(1.0, count + 1)).map(cuda.transfer_array_blocking)


def make_uniform_volume(level, cuda, width=4):
    return gi.Volume(np.full((4, width), level, np.float32), in_pixels=True, name=f"level {level}").to(cuda)


def check_scaled_borders(level, count, factor, cuda, width=4):
    particles, max_score = scale_borders(make_uniform_volume(level, cuda, width), make_circles(count, cuda), factor)
    assert gi.to_host(particles.border)[0][:, 0].tolist() == [(factor + level) * (row + 1) for row in range(count)]
    assert float(max_score) == 1


@pytest.mark.parametrize("has_flat_field", [False, True])
def test_stack_gives_the_same_bits_before_and_after_capture(has_flat_field, small_stack, cuda):
    blank = gi.FlatField.from_blank(faults.simulate_blank(np.linspace(0.8, 1, 260) * np.ones((230, 1)), 0))

    def run_stages(stack):
        volume = blank.apply_deferred(stack.to(cuda)) if has_flat_field else stack.to(cuda)
        particles = gi.outline(volume, gi.detect_spheres(volume, (6, 20), "transmitted"))
        return gi.to_host(*particles.arrays, gi.describe(volume, particles))

    first = run_stages(small_stack)
    assert not cuda.graphs
    run_stages(small_stack)
    assert len(cuda.graphs) == 5
    run_stages(replace(small_stack, data=small_stack.data[..., ::-1]))  # so that stale outputs cannot pass
    assert len(first[0]) >= 3
    for before, after in zip(first, run_stages(small_stack), strict=True):
        np.testing.assert_array_equal(after, before)


def test_all_stages_make_one_graph(small_stack, model_file, cuda):
    def run_stages(stack):
        particles, prediction, *_ = analyze_volume(stack.to(cuda), analysis, (6, 20))
        return [*particles.arrays, prediction.decisions]

    analysis = gi.Analysis(gi.load_model(model_file))
    first = run_stages(small_stack)
    run_stages(replace(small_stack, data=small_stack.data[..., ::-1]))
    assert len(cuda.graphs) == 1
    for before, after in zip(first, run_stages(small_stack), strict=True):
        np.testing.assert_array_equal(after, before)


def test_no_allocation_in_the_steady_state(small_stack, model_file, cuda):
    if not REAL_GPU:
        pytest.skip("the emulator has no memory pool")
    analysis = gi.Analysis(gi.load_model(model_file))
    memory_states = []
    for _ in range(12):
        analyze_volume(small_stack.to(cuda), analysis, (6, 20))
        memory_states.append((cuda.xp.get_default_memory_pool().total_bytes(), len(cuda.graphs)))
    assert memory_states[4] == memory_states[-1]


def test_a_graph_serves_one_setting_and_a_range_of_counts(cuda):
    for level, count, factor in [
        (1, 3, 2.0),
        (2, 16, 2.0),
        (3, 5, 2.0),
        (3, 5, 4.0),
        (3, 17, 2.0),
        (4, 1, 2.0),
        (1, 1100, 2.0),
    ]:
        check_scaled_borders(level, count, factor, cuda)
    assert len(cuda.graphs) == 1


def test_a_result_outlives_the_next_launch(cuda):
    results = [scale_borders(make_uniform_volume(level, cuda), make_circles(1, cuda), 0.0)[0] for level in range(5)]
    assert [float(particles.border[0, 0]) for particles in results] == [0, 1, 2, 3, 4]


def test_threads_share_a_graph(cuda):
    assert (
        len(
            list(
                map_in_threads(lambda level: check_scaled_borders(level, 1 + level % 9, 2.0, cuda), range(200), cuda, 4)
            )
        )
        == 200
    )
    assert len(cuda.graphs) == 1


def test_graph_retains_its_constants(cuda):
    for level in range(2):
        check_scaled_borders(level, 3, 2.0, cuda)
    backends._get_cached_constant.cache_clear()
    gc.collect()
    other_constants = [cuda.get_constant(make_float32_array, 100.0 + value) for value in range(50)]
    check_scaled_borders(5, 3, 2.0, cuda)
    assert len(other_constants) == 50


def test_graph_cache_respects_its_memory_limit(cuda, monkeypatch):
    class LargeGraph(graph.Graph):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.byte_count = cuda.total_memory // 10

    monkeypatch.setattr(cuda.ops, "capture_launches", LargeGraph)
    for width in np.repeat([4, 8, 16, 32], 3):
        check_scaled_borders(1, 3, 2.0, cuda, width)
    assert len(cuda.graphs) == 2


def test_step_runs_directly_without_memory_for_a_graph(cuda, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    monkeypatch.setattr(cuda.ops, "capture_launches", raise_memory_error)
    for level in range(4):
        check_scaled_borders(level, 3, 2.0, cuda)


@pytest.mark.parametrize(
    "step",
    [lambda volume, _: volume.grey * float(volume.grey.max()), lambda volume, _: volume.grey @ volume.grey],
    ids=["synchronizes", "uses cuBLAS"],
)
def test_uncapturable_step_fails(step, cuda, emulator):
    run_step = graph_cache.capture_graph(step)
    run_step(make_uniform_volume(1, cuda), None)
    with pytest.raises(RuntimeError, match="capturing"):
        run_step(make_uniform_volume(1, cuda), None)


def blur_into(shared, volume):
    shared.append(volume.backend.ops.blur_patches(volume.grey, 1.0))
    yield shared[0]


def read_sibling_output(shared, volume):
    yield shared[0] + 1


def overwrite_input(shared, volume):
    grey = volume.grey
    grey *= 2
    yield grey


def read_input(shared, volume):
    yield volume.grey + 1


def make_branching_step(second_branch):
    @graph_cache.capture_graph
    def step(volume, _):
        shared = []
        first, second = volume.backend.run_parallel_branches(blur_into(shared, volume), second_branch(shared, volume))
        return first + second

    return step


@pytest.mark.parametrize("faulty_branch", [read_sibling_output, overwrite_input])
def test_planted_race_between_branches_is_detected(faulty_branch, cuda, emulator):
    step = make_branching_step(faulty_branch)
    step(make_uniform_volume(1, cuda), None)
    with pytest.raises(GraphRaceError, match="blur_axis"):
        step(make_uniform_volume(1, cuda), None)


def test_branches_may_share_an_input(cuda):
    step = make_branching_step(read_input)
    results = [float(step(make_uniform_volume(level, cuda), None).mean()) for level in (1, 2, 3)]
    assert results == pytest.approx([3, 5, 7])
    assert len(cuda.graphs) == 1
