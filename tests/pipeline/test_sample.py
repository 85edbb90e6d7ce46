"""`analyze` and `reclassify`, from files to a result directory."""

import json
import shutil
import tracemalloc

import numpy as np
import pytest
import tifffile
from PIL import Image

import gpuinvariants as gi
from gpuinvariants.io.crop_store import open_crop_store
from gpuinvariants.io.image_writer import write_tiff
from tests.compare import compute_relative_error, read_csv_rows

DETECTION_ARGUMENTS = ("--mode", "transmitted", "--radius", "5,25", "--backend", "cpu")
PIXEL_SIZE = 0.3225


def get_column(rows, name):
    return np.array([float(row[name]) for row in rows])


def read_particle_rows(result_directory, stack=None):
    rows = read_csv_rows(result_directory / "particles.csv")
    return [row for row in rows if stack in (None, row["stack"])]


def list_file_names(directory):
    return {path.name for path in directory.iterdir()}


def test_result_directory_has_the_documented_files_and_columns(result):
    assert list_file_names(result) == {"particles.csv", "concentrations.csv", "particles.h5", "report.html", "run.json"}
    columns = list(read_particle_rows(result)[0])
    assert columns[:7] == ["id", "stack", "z_um", "y_um", "x_um", "radius_um", "score"]
    assert columns[7:10] == ["label", "best_label", "decision"]


def test_counts_and_air_volume_refer_to_the_counting_frame(result, model_file):
    rows = read_particle_rows(result)
    air_m3 = json.loads((result / "run.json").read_text())["air_m3"]
    max_radius = gi.load_model(model_file).radius[1]
    extent = np.array([560, 640]) * PIXEL_SIZE
    corner_offsets = np.c_[get_column(rows, "y_um"), get_column(rows, "x_um")] + PIXEL_SIZE / 2
    in_frame = (np.minimum(corner_offsets, extent - corner_offsets) >= max_radius).all(axis=1)

    assert [row["counted"] == "true" for row in rows] == in_frame.tolist()
    assert 0 < in_frame.sum() < len(rows)
    assert air_m3 == pytest.approx(3 * np.prod(extent - 2 * max_radius) / 1e6 * 0.08)
    for taxon_row in read_csv_rows(result / "concentrations.csv"):
        expected_count = sum(row["label"] == taxon_row["taxon"] and row["counted"] == "true" for row in rows)
        assert int(taxon_row["count"]) == expected_count
        assert float(taxon_row["grains_per_m3"]) == pytest.approx(expected_count / air_m3)


def test_rows_do_not_depend_on_thread_count_or_other_stacks(result, sample, model_file, tmp_path):
    single = gi.analyze(sample / "stack_001.tif", tmp_path / "out", model=model_file, threads=1, backend="cpu").folder
    expected = [row | {"id": 0} for row in read_particle_rows(result, "stack_001")]
    assert [row | {"id": 0} for row in read_particle_rows(single)] == expected
    # Without air_per_mm2 there are no concentrations.
    assert {row["grains_per_m3"] for row in read_csv_rows(single / "concentrations.csv")} == {""}


def test_stored_crops_give_the_features_of_the_stack(result, sample):
    volume = gi.read(sample / "stack_000.tif", backend="cpu")
    with open_crop_store(result) as store:
        for row in read_particle_rows(result, "stack_000"):
            crop = store[int(row["id"])]
            centre = np.float32([[row["z_um"], row["y_um"], row["x_um"]]])
            for kind in ("misp", "misp-thesis"):
                expected = gi.describe(volume, gi.Particles(centre, crop.particle.border, np.ones(1)), kind)
                assert compute_relative_error(gi.describe(crop.volume, crop.particle, kind), expected) < 1e-3


def test_reclassify_matches_analyze_with_the_model(result, sample, model_file, tmp_path, run_cli):
    unclassified = tmp_path / "unclassified"
    classified = tmp_path / "classified"
    radius = "{},{}".format(*gi.load_model(model_file).radius)
    run_cli(
        "analyze", sample, "--out", unclassified, "--mode", "transmitted", "--radius", radius, "--air-per-mm2", 0.08
    )
    run_cli("reclassify", model_file, unclassified, "--out", classified)

    actual = [(row["label"], row["x_um"]) for row in read_particle_rows(classified)]
    assert actual == [(row["label"], row["x_um"]) for row in read_particle_rows(result)]
    assert read_csv_rows(classified / "concentrations.csv") == read_csv_rows(result / "concentrations.csv")


def test_reclassify_keeps_an_excluded_stack_excluded(sample, model_file, tmp_path):
    for name in ("=original.tif", "copy, quoted.tif"):
        (tmp_path / name).symlink_to(sample / "stack_000.tif")
    original = gi.analyze(tmp_path, tmp_path / "original", model=model_file, air_per_mm2=1, backend="cpu")
    reclassified = gi.reclassify(model_file, original.folder, tmp_path / "reclassified", backend="cpu")

    assert [stack["counted"] for stack in reclassified.run["inputs"]] == [True, False]
    assert reclassified.concentrations == original.concentrations
    assert reclassified.run["air_m3"] == original.run["air_m3"]
    assert {row["counted"] for row in read_particle_rows(reclassified.folder, "copy, quoted")} == {"false"}
    assert {row["stack"] for row in read_particle_rows(reclassified.folder)} == {"'=original", "copy, quoted"}


def write_nan_stack(path, _):
    write_tiff(path, gi.Volume(np.zeros((4, 99, 99), "f4"), (1, 1, 1)))
    tifffile.memmap(path).fill(np.nan)


INVALID_STACK_WRITERS = {
    "empty": lambda path, _: path.write_bytes(b""),
    "truncated": lambda path, valid_path: path.write_bytes(valid_path.read_bytes()[:5_000_000]),
    "missing": lambda path, _: path.symlink_to("nonexistent"),
    "text": lambda path, _: path.write_text("not an image"),
    "nan": write_nan_stack,
    "uncalibrated": lambda path, _: tifffile.imwrite(path, np.zeros((5, 99, 99), "u1")),
}


@pytest.mark.parametrize("fault", INVALID_STACK_WRITERS)
def test_invalid_stack_fails_the_run_without_output(fault, sample, tmp_path, run_cli):
    (tmp_path / "a.tif").symlink_to(sample / "stack_000.tif")
    INVALID_STACK_WRITERS[fault](tmp_path / "bad.tif", sample / "stack_000.tif")
    message = run_cli("analyze", tmp_path, *DETECTION_ARGUMENTS, "--out", tmp_path / "out", fails=True)
    assert "bad.tif" in message
    assert any(remedy in message for remedy in ("again", "Set", "Use", "Check"))
    assert list_file_names(tmp_path) == {"a.tif", "bad.tif"}


def test_skipped_stack_adds_no_air_volume(sample, tmp_path):
    valid_path = sample / "stack_000.tif"
    broken_path = tmp_path / "bad.tif"
    broken_path.touch()
    options = {"mode": "transmitted", "radius": (5, 25), "air_per_mm2": 1, "skip_broken": True}
    reference = gi.analyze([valid_path], tmp_path / "reference", **options)
    actual = gi.analyze([valid_path, broken_path], tmp_path / "actual", **options)

    assert actual.run["air_m3"] == reference.run["air_m3"]
    assert actual.run["skipped"][0]["stack"] == "bad"
    assert "bad.tif" in (actual.folder / "report.html").read_text()
    with pytest.raises(gi.InputError, match="No stack"):
        gi.analyze(broken_path, tmp_path / "empty", **options)


def test_overwrite_replaces_only_an_unlabelled_result(result, sample, tmp_path, run_cli):
    output_directory = shutil.copytree(result, tmp_path / "out")
    command = ("analyze", sample / "stack_000.tif", *DETECTION_ARGUMENTS, "--out", output_directory)
    assert "--overwrite" in run_cli(*command, fails=True)
    run_cli(*command, "--overwrite")
    (output_directory / "labels.json").write_text("{}")
    assert "did not write" in run_cli(*command, "--overwrite", fails=True)
    assert list_file_names(tmp_path) == {"out"}


def test_errors_name_each_missing_option(small_stack, tmp_path, run_cli):
    (tmp_path / "planes").mkdir()
    for z, plane in enumerate(small_stack.grey):
        Image.fromarray(plane).save(tmp_path / "planes" / f"z{z}.png")
    base_command = ["analyze", tmp_path / "planes", "--out", tmp_path / "out", "--overwrite"]
    required_options = {
        "--images-are": "planes",
        "--voxel-size": "1.5,.3225,.3225",
        "--mode": "transmitted",
        "--radius": "5,25",
    }
    command = list(base_command)
    for option, value in required_options.items():
        assert option in run_cli(*command, fails=True)
        command += [option, value]
    run_cli(*command)
    assert {row["stack"] for row in read_particle_rows(tmp_path / "out")} == {"planes"}

    pixel_command = [*base_command, "--images-are", "fields", "--pixels", "--radius", "15,75"]
    run_cli(*pixel_command)
    assert {"radius_px", "area_px2"} <= set(read_particle_rows(tmp_path / "out")[0])
    assert "pixel size" in run_cli(*pixel_command, "--air-per-mm2", 1, fails=True)


def test_blank_sample_has_tables_without_particles(model_file, tmp_path):
    write_tiff(tmp_path / "blank.tif", gi.Volume(np.full((9, 300, 300), 200, "u1"), (1.5, 0.3, 0.3)))
    result = gi.analyze(tmp_path / "blank.tif", tmp_path / "out", model=model_file, air_per_mm2=1)
    assert (result.folder / "particles.csv").read_text().startswith("id,stack,z_um")
    assert all(row["count"] == 0 and row["grains_per_m3_high"] > 0 for row in result.concentrations)
    assert gi.reclassify(model_file, result.folder, tmp_path / "reclassified").concentrations == result.concentrations


@pytest.mark.parametrize("tile_voxels", [3_000_000, 7_000_000])
def test_tiled_result_matches_untiled_result(tile_voxels, model_file, tmp_path):
    write_tiff(tmp_path / "slide.tif", gi.simulate_stack(5, grains=40, dust_particles=10, shape=(20, 1001, 1203))[0])

    def analyze_slide(voxel_count):
        result = gi.analyze(
            tmp_path / "slide.tif", tmp_path / str(voxel_count), model=model_file, tile_voxels=voxel_count
        )
        return sorted(read_particle_rows(result.folder), key=lambda row: float(row["y_um"]))

    untiled = analyze_slide(10**9)
    tiled = analyze_slide(tile_voxels)
    assert len(untiled) > 40
    assert [(row["label"], row["counted"]) for row in tiled] == [(row["label"], row["counted"]) for row in untiled]
    for name in ("z_um", "y_um", "x_um", "radius_um"):
        np.testing.assert_allclose(get_column(tiled, name), get_column(untiled, name), atol=0.05)


def test_peak_memory_does_not_grow_with_stack_count(sample, tmp_path):
    def measure_peak_bytes(stack_count):
        input_directory = tmp_path / f"in{stack_count}"
        input_directory.mkdir()
        for index in range(stack_count):
            (input_directory / f"{index}.tif").symlink_to(sample / "stack_000.tif")
        output_directory = tmp_path / f"out{stack_count}"
        tracemalloc.start()
        gi.analyze(input_directory, output_directory, mode="transmitted", radius=(5, 25), threads=1, backend="cpu")
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    small_sample_bytes = measure_peak_bytes(4)
    assert measure_peak_bytes(40) < 1.3 * small_sample_bytes


def test_processes_and_threads_write_the_same_rows(sample, model_file, tmp_path):
    for index in range(16):
        (tmp_path / f"{index}.tif").hardlink_to(sample / f"stack_00{index % 3}.tif")
    options = {"model": model_file, "backend": "cpu", "keep_flagged": True}
    in_thread = gi.analyze(tmp_path, tmp_path / "thread", threads=1, **options).folder
    in_processes = gi.analyze(tmp_path, tmp_path / "processes", threads=2, **options).folder
    assert (in_processes / "particles.csv").read_text() == (in_thread / "particles.csv").read_text()
