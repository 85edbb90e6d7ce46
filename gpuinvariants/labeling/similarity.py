"""Clusters of similar particles, which let a person label many at once before there is a model."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gpuinvariants.classify.scaling import fit_scaling, scale_features
from gpuinvariants.descriptors.registry import DEFAULT_KIND
from gpuinvariants.io.images import Reading
from gpuinvariants.labeling.open_result import OpenResult
from gpuinvariants.labeling.tasks import ProgressCallback
from gpuinvariants.learning.dataset import Example, ParticleDataset
from gpuinvariants.learning.extraction import BatchRunner, extract_features, resolve_descriptor
from gpuinvariants.types import FloatArray

_CHUNK_SIZE = 512
_MAX_FITTED_PARTICLES = 4000
_MIN_DISTINCT_PARTICLES = 4
_PCA_COMPONENT_COUNT = 24


def list_particle_chunks(result: OpenResult) -> list[list[int]]:
    """Return the ids of the particles that have a crop, in chunks between which progress is reported."""
    crops = result.crops
    ids = list(filter(crops.has_crop, result.particles.ids.tolist()))
    return [ids[start : start + _CHUNK_SIZE] for start in range(0, len(ids), _CHUNK_SIZE)]


def create_dataset(result: OpenResult, ids: Sequence[int]) -> ParticleDataset:
    """Return those of `ids` that still exist."""
    crops = result.crops
    examples = [Example(result.directory, particle_id) for particle_id in ids if result.has_particle(particle_id)]
    return ParticleDataset(examples, Reading(), stores={result.directory: crops})


def cluster_particles(result: OpenResult, runner: BatchRunner, report_progress: ProgressCallback) -> dict[int, int]:
    """Return the cluster of each particle by id. The clusters are fitted to a sample, so memory is bounded."""
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA

    chunks = list_particle_chunks(result)
    ids = [particle_id for chunk in chunks for particle_id in chunk]
    if len(ids) < _MIN_DISTINCT_PARTICLES:
        return dict.fromkeys(ids, 0)
    stride = math.ceil(len(ids) / _MAX_FITTED_PARTICLES)
    sample = create_dataset(result, ids[::stride])
    descriptor = resolve_descriptor(sample, DEFAULT_KIND, result.mode)
    sample_features, _ = extract_features(sample, descriptor, runner)
    distinct_count = len(np.unique(sample_features, axis=0))
    if distinct_count < _MIN_DISTINCT_PARTICLES:
        return dict.fromkeys(ids, 0)

    blocks = descriptor.blocks(sample_features.shape[1])
    scaling = fit_scaling(sample_features, np.zeros(len(sample_features), int), blocks)
    pca = PCA(min(_PCA_COMPONENT_COUNT, distinct_count - 1), random_state=0)
    points = pca.fit_transform(scale_features(sample_features, *scaling))
    k_means = KMeans(math.isqrt(distinct_count), random_state=0).fit(points)

    def iterate_features() -> Iterator[tuple[ParticleDataset, FloatArray]]:
        if stride == 1:
            yield sample, sample_features
            return
        for chunk_index, chunk in enumerate(chunks):
            report_progress(f"Comparing particles: {chunk_index / len(chunks):.0%}")
            dataset = create_dataset(result, chunk)
            dataset.load_headers()
            yield dataset, extract_features(dataset, descriptor, runner)[0]

    clusters = {}
    for dataset, features in iterate_features():
        cluster_indices = k_means.predict(pca.transform(scale_features(features, *scaling)))
        for example, cluster_index in zip(dataset.examples, cluster_indices.tolist(), strict=True):
            clusters[example.index or 0] = cluster_index
    return clusters
