"""Quality flags, on simulated faults and on valid stacks."""

import functools
import json
from dataclasses import replace

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from tests.compare import read_csv_rows

DETECTION_OPTIONS = {"mode": "transmitted", "radius": (6, 20)}


@functools.cache
def simulate_volume(seed, grain_count=4, dust_count=2, shape=(24, 400, 440)):
    return gi.simulate_stack([7, seed], grains=grain_count, dust_particles=dust_count, shape=shape)[0]


def transform_grey(volume, transform):
    return replace(volume, data=np.clip(transform(volume.grey.astype("f4")), 0, 255).astype("u1"))


def add_noise(grey):
    return grey + np.random.default_rng(0).normal(0.5, 1, grey.shape)


FAULTY_STACKS = {
    "saturated": lambda: transform_grey(simulate_volume(3), lambda grey: 2 * grey),
    "too dark": lambda: transform_grey(simulate_volume(3), lambda grey: grey / 30),
    "grains outside the focus range": lambda: transform_grey(
        simulate_volume(3, grain_count=6, dust_count=0, shape=(70, 400, 440)), lambda grey: grey[:19]
    ),
    "duplicate of 0": lambda: simulate_volume(0),
    "duplicate of 1": lambda: transform_grey(simulate_volume(1), add_noise),
}


@pytest.mark.parametrize("flag", FAULTY_STACKS)
def test_faulty_stack_is_excluded_from_counts_and_air_volume(flag, tmp_path):
    sample_directory = tmp_path / "sample"
    sample_directory.mkdir()
    for index, volume in enumerate([simulate_volume(0), simulate_volume(1), FAULTY_STACKS[flag]()]):
        write_tiff(sample_directory / f"{index}.tif", volume)
    options = {**DETECTION_OPTIONS, "air_per_mm2": 0.1}
    reference = gi.analyze(sorted(sample_directory.iterdir())[:2], tmp_path / "reference", **options)
    result = gi.analyze(sample_directory, tmp_path / "out", **options)

    run = json.loads((result.folder / "run.json").read_text())
    assert [(stack["flags"], stack["counted"]) for stack in run["inputs"][:2]] == [([], True)] * 2
    assert flag in run["inputs"][2]["flags"]
    assert result.concentrations == reference.concentrations
    rows = read_csv_rows(result.folder / "particles.csv")
    assert all(row["counted"] == "false" for row in rows if row["stack"] == "2")
    assert flag in (result.folder / "report.html").read_text("utf-8")

    with_flagged = gi.analyze(sample_directory, tmp_path / "with_flagged", keep_flagged=True, **options)
    assert with_flagged.run["air_m3"] == pytest.approx(1.5 * run["air_m3"])


def test_unusual_but_valid_stacks_are_not_flagged(tmp_path):
    volume = simulate_volume(0)
    valid_stacks = {
        "dim": transform_grey(volume, lambda grey: grey / 8),
        "twelve bits": replace(volume, data=volume.data * np.uint16(16)),
        "inverted": transform_grey(volume, lambda grey: 215 - grey),
        "clean air": simulate_volume(0, grain_count=0, dust_count=0),
    }
    for name, stack in valid_stacks.items():
        write_tiff(tmp_path / f"{name}.tif", stack)
        result = gi.analyze(tmp_path / f"{name}.tif", tmp_path / name, air_per_mm2=1, **DETECTION_OPTIONS)
        assert result.run["inputs"][0]["flags"] == [], name


def test_real_focus_stack_is_counted(data_directory, tmp_path):
    options = {"images_are": "planes", "voxel_size": (2, 0.25, 0.25), "radius": (6, 19), "air_per_mm2": 1}
    result = gi.analyze(data_directory / "fields/bci/planes", tmp_path / "out", mode="transmitted", **options)
    assert result.run["skipped"] == []


def analyze_volumes(volumes, directory, **options):
    (directory / "sample").mkdir(parents=True)
    for index, volume in enumerate(volumes):
        write_tiff(directory / "sample" / f"{index}.tif", volume)
    return gi.analyze(directory / "sample", directory / "out", air_per_mm2=0.1, **DETECTION_OPTIONS, **options)


def get_counted(result):
    return [stack["counted"] for stack in result.run["inputs"]]


def simulate_empty_volume(seed):
    return simulate_volume(100 + seed, grain_count=0, dust_count=0)


def add_flicker(grey):
    return grey * np.r_[1.05, np.random.default_rng(1).uniform(0.95, 1.05, len(grey) - 1)][:, None, None]


def dim_with_depth(grey):
    return grey * np.linspace(1, 0.9, len(grey))[:, None, None]


def add_specks(grey, radius):
    rows, columns = np.indices(grey.shape[1:])
    for row, column in [(120, 130), (280, 300)]:
        grey[0, np.hypot(rows - row, columns - column) < radius] *= 0.4
    return grey


HARMLESS_FAULTS = {
    "flicker": add_flicker,
    "light that falls with depth": dim_with_depth,
    "small specks": functools.partial(add_specks, radius=4),
    "specks of a grain's size": functools.partial(add_specks, radius=25),
    "a fifth of the light": lambda grey: grey / 5,
}


@pytest.mark.parametrize("fault", HARMLESS_FAULTS)
def test_clean_air_is_counted(fault, tmp_path):
    empty_volumes = [transform_grey(simulate_empty_volume(seed), HARMLESS_FAULTS[fault]) for seed in range(3)]
    result = analyze_volumes([simulate_volume(0), *empty_volumes], tmp_path)
    assert get_counted(result) == [True] * 4
    assert result.run["flags"] == []


def simulate_defocused_volume(seed):
    """Return the layers that end just above the grains."""
    return transform_grey(simulate_volume(seed, 4, 0, shape=(70, 400, 440)), lambda grey: grey[:19])


def test_focus_drift_excludes_the_empty_stacks_too(tmp_path):
    empty_volumes = [simulate_empty_volume(seed) for seed in range(3)]
    drifted_volumes = [simulate_defocused_volume(4), empty_volumes[0], simulate_defocused_volume(5), empty_volumes[1]]
    drifted = analyze_volumes(drifted_volumes, tmp_path / "drifted")
    assert get_counted(drifted) == [False] * 4
    assert drifted.concentrations[0]["grains_per_m3"] is None

    volumes = [simulate_volume(0), empty_volumes[2], simulate_volume(1), *drifted_volumes]
    assert get_counted(analyze_volumes(volumes, tmp_path / "partly drifted")) == [True] * 3 + [False] * 4


def test_overloaded_stack_is_counted_and_flags_the_sample(tmp_path):
    result = analyze_volumes([simulate_empty_volume(0), simulate_volume(3, grain_count=30, dust_count=60)], tmp_path)
    assert get_counted(result) == [True, True]
    assert result.run["flags"] == ["1 of 2 stacks are overloaded, so grains are missed"]
    assert result.run["flags"][0] in (result.folder / "report.html").read_text("utf-8")


def test_empty_dark_field_stack_is_counted(tmp_path):
    volumes = [simulate_volume(0), simulate_empty_volume(0)]
    dark_field_volumes = [transform_grey(volume, lambda grey: (np.median(grey) - grey) / 2 + 2) for volume in volumes]
    assert dark_field_volumes[1].data.max() < 16
    assert get_counted(analyze_volumes(dark_field_volumes, tmp_path)) == [True, True]


def add_small_dust(grey):
    """Add specks that are too small to be detected, in focus in the middle layers."""
    rows, columns = np.indices(grey.shape[1:])
    for row, column in [(100, 90), (250, 310), (320, 150)]:
        grey[9:14, np.hypot(rows - row, columns - column) < 5] *= 0.6
    return grey


@pytest.mark.parametrize("grain_count", [0, 1, 2])
def test_stuck_stage_is_noticed_with_few_grains(grain_count, tmp_path):
    volume = simulate_volume(8, grain_count, 0)
    if grain_count == 0:
        volume = transform_grey(volume, add_small_dust)
    repeated_volume = transform_grey(volume, lambda grey: 0.97 * add_noise(np.roll(grey, 1, axis=2)))
    volumes = [simulate_empty_volume(0), simulate_empty_volume(1), volume, repeated_volume]
    result = analyze_volumes(volumes, tmp_path)
    assert [stack["particles"] for stack in result.run["inputs"]] == [0, 0, grain_count, grain_count]
    assert get_counted(result) == [True, True, True, False]


def test_dust_on_the_camera_is_no_stuck_stage(tmp_path):
    def add_camera_dust(grey):
        rows, columns = np.indices(grey.shape[1:])
        return grey[12:13] * np.where(np.hypot(rows - 330, columns - 90) < 25, 0.5, 1)

    volumes = [*map(simulate_empty_volume, range(3)), simulate_volume(8, 1, 0)]
    result = analyze_volumes(
        [transform_grey(volume, add_camera_dust) for volume in volumes], tmp_path, images_are="fields"
    )
    assert [stack["particles"] for stack in result.run["inputs"]] == [1, 1, 1, 2]
    assert get_counted(result) == [True] * 4


def test_blank_tile_is_no_air_but_a_noiseless_empty_field_is(tmp_path):
    rows, columns = np.indices((200, 200))
    grain = np.where(np.hypot(rows - 100, columns - 100) < 10, 90, 200)
    images = [grain, *(np.full((200, 200), level) for level in (200, 200, 240))]
    result = analyze_volumes(
        [gi.Volume(image.astype("u1"), (1, 1, 1)) for image in images], tmp_path, images_are="fields"
    )
    assert [stack["flags"] for stack in result.run["inputs"][1:]] == [[], [], ["blank"]]
    assert get_counted(result) == [True, True, True, False]
