"""The GPU beside all cores of the same machine, on the interfaces other than monitor stacks.

Each workload grows with the number of cores, so that it keeps all of them busy for a few seconds.
"""

import itertools
import shutil
import sys

import numpy as np
import pytest
from scipy import ndimage

import gpuinvariants as gi
from benchmarks.references import make_copy_baseline, make_read_baseline
from gpuinvariants.backend import choose_backend
from gpuinvariants.execution.workers import get_worker_count
from gpuinvariants.io.image_writer import write_tiff
from gpuinvariants.learning.extraction import BatchRunner
from gpuinvariants.learning.labelled_inputs import LabelledInputs, open_labelled_inputs
from gpuinvariants.learning.training import fit_model
from tests.compare import compute_relative_error
from tests.embryo_simulator import VOXEL_SIZE, simulate_embryo

CORE_COUNT = get_worker_count(None, max_default=sys.maxsize)
CROPS_PER_CORE = 900
FIELDS_PER_CORE = 40
NUCLEUS_LAYERS_PER_CORE = 0.5
NUCLEUS_RADIUS = 8.5
NUCLEUS_RADIUS_RANGE = (6, 11)
TRAINING_FIELD_COUNT = 12


@pytest.fixture
def options(backend):
    """The CPU backend gets all cores, and the GPU its defaults."""
    return {"backend": backend.name, "threads": CORE_COUNT if backend.name == "cpu" else None}


def repeat_files(paths, count, directory):
    """Return `count` distinct files in `directory`, whose contents cycle through those of `paths`."""
    copies = [shutil.copyfile(path, directory / f"source_{index}") for index, path in enumerate(paths[:count])]
    links = [directory / f"{index:06}{paths[0].suffix}" for index in range(count)]
    for link, copy in zip(links, itertools.cycle(copies)):
        link.hardlink_to(copy)
    return links


@pytest.fixture(scope="module")
def crop_files(data_directory, tmp_path_factory, is_small_run):
    paths = sorted((data_directory / "crops/anuka").glob("*/*.png"))
    return repeat_files(paths, 2 if is_small_run else CROPS_PER_CORE * CORE_COUNT, tmp_path_factory.mktemp("crops"))


def test_crops(options, time_workload, crop_files):
    rows = slice(None, None, len(crop_files) // 8 + 1)
    expected, _, _ = gi.describe_files(crop_files[rows], backend="cpu")
    time_workload(
        "Crops of `anuka`, file to features, a crop",
        lambda: gi.describe_files(crop_files, **options)[0],
        lambda actual: compute_relative_error(actual[rows], expected) < 1e-2,
        reference=make_read_baseline(*crop_files),
        each=len(crop_files),
        rounds=3 if options["backend"] == "cuda" else 1,
    )


@pytest.fixture(scope="module")
def nuclei(is_small_run):
    """A noisy volume and its label image, with layers of 20 × 20 nuclei."""
    voxel_positions = np.moveaxis(np.indices((10, 22, 22)), 0, 3) * VOXEL_SIZE
    nucleus_mask = np.linalg.norm(voxel_positions - 10, axis=3) < NUCLEUS_RADIUS
    grid_shape = (1, 1, 2) if is_small_run else (max(round(NUCLEUS_LAYERS_PER_CORE * CORE_COUNT), 1), 20, 20)
    labels, _ = ndimage.label(np.tile(nucleus_mask, grid_shape))
    return gi.Volume(np.random.default_rng(0).poisson(20 + 200 * (labels > 0)).astype(np.uint16), VOXEL_SIZE), labels


def test_label_image(options, time_workload, nuclei):
    volume, labels = nuclei
    nucleus_count = int(labels.max())

    def has_expected_radii(table):
        return np.allclose(np.exp(table["ch0_size"]), NUCLEUS_RADIUS, 0.05) and len(table["label"]) == nucleus_count

    time_workload(
        "`measure_regions` with invariants, a nucleus",
        lambda: gi.measure_regions(labels, volume, **options),
        has_expected_radii,
        reference=make_copy_baseline(volume.data, labels),
        each=nucleus_count,
        rounds=3 if options["backend"] == "cuda" else 1,
    )


@pytest.fixture(scope="module")
def embryos(tmp_path_factory, is_small_run):
    """Files of four simulated embryos side by side, their number of nuclei, and a model of large and small nuclei."""
    embryo, centres, radii = simulate_embryo(2027, 10 if is_small_run else 50)
    features = gi.describe(embryo, gi.Particles.from_circles(centres, radii, "confocal"))
    labels = np.where(radii > np.median(radii), "large", "small")
    classifier = gi.fit_classifier(features, labels, settings=gi.Training(width=1, cost=10))
    model = gi.Model(gi.Misp3D(), classifier, "confocal", NUCLEUS_RADIUS_RANGE, in_pixels=False)
    grid_side = 1 if is_small_run else 2
    directory = tmp_path_factory.mktemp("embryos")
    write_tiff(directory / "source.tif", gi.Volume(np.tile(embryo.grey, (1, grid_side, grid_side)), VOXEL_SIZE))
    files = repeat_files([directory / "source.tif"], 1 if is_small_run else CORE_COUNT, directory)
    return files, len(radii) * grid_side**2 * len(files), model


def time_analysis(time_workload, workload, files, expected_count, model, output_directory, options, *, count_tolerance):
    time_workload(
        workload,
        lambda: gi.analyze(files, output_directory, model=model, overwrite=True, **options),
        lambda result: result.run["particles"] == pytest.approx(expected_count, rel=count_tolerance),
        reference=make_read_baseline(*files),
        each=len(files),
        rounds=3 if options["backend"] == "cuda" else 1,
    )


def test_confocal_volumes(options, time_workload, embryos, is_small_run, tmp_path):
    if is_small_run and options["backend"] == "cuda":
        pytest.skip("the emulator is too slow for the minimum cuts")
    workload = "`analyze` with a model, a confocal volume of 200 nuclei"
    time_analysis(time_workload, workload, *embryos, tmp_path / "result", options, count_tolerance=0.1)


@pytest.fixture(scope="module")
def fields(data_directory, tmp_path_factory, is_small_run):
    """Test fields of `viability`, their number of annotated objects, and a model of a few training fields."""
    if is_small_run:
        pytest.skip("test_detector.py covers the small run")
    directory = data_directory / "annotated/viability"
    with open_labelled_inputs(directory / "train", gi.Reading()) as inputs:
        occupied_fields = [field for field in inputs.fields if field.objects]
        training_fields = occupied_fields[:: len(occupied_fields) // TRAINING_FIELD_COUNT]
        model = fit_model(LabelledInputs(training_fields, inputs.grains), runner=BatchRunner(choose_backend("cpu")))
    with open_labelled_inputs(directory / "test", gi.Reading()) as inputs:
        test_fields = list(itertools.islice(itertools.cycle(inputs.fields), FIELDS_PER_CORE * CORE_COUNT))
    paths = [field.paths[0] for field in test_fields]
    files = repeat_files(paths, len(paths), tmp_path_factory.mktemp("fields"))
    return files, sum(len(field.objects) for field in test_fields), model


def test_learned_detector(options, time_workload, fields, tmp_path):
    workload = "`analyze` with a learned detector, a field of `viability`"
    time_analysis(time_workload, workload, *fields, tmp_path / "result", options, count_tolerance=0.4)
