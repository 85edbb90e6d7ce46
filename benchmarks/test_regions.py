"""`measure_regions` beside scikit-image, on the columns that both have."""

import numpy as np
import pytest
from skimage import measure, segmentation

import gpuinvariants as gi

VOXEL_SIZE = (1.0, 0.4, 0.4)
PROPERTIES = [
    *("label", "centroid", "bbox", "area", "equivalent_diameter_area", "axis_major_length", "axis_minor_length"),
    *("intensity_mean", "intensity_std", "intensity_min", "intensity_max"),
]
# The size of the image, the number of nuclei, and their radius in µm.
WORKLOADS = {
    "`measure_regions` without invariants: 1,000 small nuclei": ((60, 500, 500), 1000, 4),
    "`measure_regions` without invariants: 30 large nuclei": ((60, 500, 500), 30, 15),
}


def make_nuclei(shape, count, radius):
    rng = np.random.default_rng(0)
    seeds = np.zeros(shape, np.uint16)
    seeds.flat[rng.choice(seeds.size, count, replace=False)] = np.arange(1, count + 1)
    labels = segmentation.expand_labels(seeds, radius, spacing=VOXEL_SIZE)
    return labels, rng.poisson(20 + 200 * (labels > 0)).astype(np.uint16)


@pytest.fixture(scope="module", params=WORKLOADS)
def workload(request, is_small_run):
    labels, image = make_nuclei(*(((10, 60, 60), 5, 4) if is_small_run else WORKLOADS[request.param]))
    return request.param, labels, image, np.bincount(labels.ravel())[1:] * np.prod(VOXEL_SIZE)


def test_measure_regions(workload, time_workload):
    title, labels, image, volumes = workload

    def measure_nuclei():
        return gi.measure_regions(labels, image, VOXEL_SIZE, invariants=False)

    time_workload(title, measure_nuclei, lambda table: np.allclose(table["volume_um3"], volumes))


def test_regionprops_table(workload, time_workload):
    title, labels, image, volumes = workload

    def measure_nuclei():
        return measure.regionprops_table(labels, image, PROPERTIES, spacing=VOXEL_SIZE)

    peer = "scikit-image `regionprops_table`"
    time_workload(title, measure_nuclei, lambda table: np.allclose(table["area"], volumes), peer=peer, rounds=3)
