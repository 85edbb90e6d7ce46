"""Comparisons that several test modules make."""

import csv

import numpy as np
import tifffile
from scipy import ndimage

from gpuinvariants.backend import to_host


def compute_relative_error(actual, reference):
    """The norm of the difference over the norm of the reference. NaN passes no comparison."""
    actual, reference = to_host(actual, reference)
    assert actual.shape == reference.shape
    return np.linalg.norm((actual.astype(float) - reference).ravel()) / np.linalg.norm(reference.astype(float).ravel())


def match_particles(particles, centres, radii):
    """For each true grain the row of the nearest particle from above, and whether it is that grain."""
    distances = np.linalg.norm(centres[:, None, -2:] - particles.centres[:, 1:], axis=2)
    rows = distances.argmin(axis=1)
    return rows, (distances.min(axis=1) < radii / 2) & (abs(particles.radius[rows] / radii - 1) < 0.3)


def find_nearest_rows(queries, references):
    """Each query's nearest reference, with each feature standardised on the references."""
    scale = references.std(axis=0) + 1e-3 * references.std(axis=0).mean()
    return np.array([(((references - query) / scale) ** 2).sum(axis=1).argmin() for query in queries])


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def load_embryo_nuclei(data):
    """The annotated nuclei's centres and radii, in xy pixels."""
    labels, count = ndimage.label(tifffile.imread(data / "volumes/embryo/nuclei.tif"))
    centres = np.array(ndimage.center_of_mass(labels > 0, labels, range(1, count + 1))) * (2.18, 1, 1)
    return centres, np.cbrt(np.bincount(labels.ravel())[1:] * 2.18 * 3 / (4 * np.pi))


def count_hits(actual, centres, radii):
    """How many spheres have a found centre within half their radius."""
    return np.count_nonzero(np.linalg.norm(centres[:, None] - actual, axis=2).min(axis=1) < radii / 2)
