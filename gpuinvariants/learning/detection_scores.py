"""The detection scores of a dataset's examples, which the classifier uses to reject dirt."""

from collections.abc import Sequence

import numpy as np

from gpuinvariants.io.records import create_damage_error
from gpuinvariants.io.results import read_particles
from gpuinvariants.io.schemas import PARTICLES_FILE_NAME, RUN_FORMAT
from gpuinvariants.learning.dataset import ParticleDataset
from gpuinvariants.types import FloatArray


def read_stored_scores(dataset: ParticleDataset) -> FloatArray:
    """Return (n,): the score of each stored particle, and NaN for an image, which no detector has judged."""
    scores_by_result = {}
    for directory in dataset.stores:
        rows = read_particles(directory)
        try:
            scores_by_result[directory] = {int(row["id"]): float(row["score"] or "nan") for row in rows}
        except (KeyError, ValueError) as error:
            cause = f"the columns id and score must hold numbers ({error})"
            raise create_damage_error(RUN_FORMAT, directory / PARTICLES_FILE_NAME, cause) from error
    scores = [
        np.nan if example.index is None else scores_by_result[example.path].get(example.index, np.nan)
        for example in dataset.examples
    ]
    return np.array(scores, np.float32)


def compute_typical_scores(dataset: ParticleDataset, rim_scores: FloatArray, classes: Sequence[str]) -> FloatArray:
    """Return each class's median score: the stored one of a result's particle, and `rim_scores` for an image."""
    stored_scores = read_stored_scores(dataset)
    scores = np.where(np.isnan(stored_scores), rim_scores, stored_scores)
    labels = np.array([example.label for example in dataset.examples])
    return np.array([np.median(scores[labels == name]) for name in classes], np.float32)
