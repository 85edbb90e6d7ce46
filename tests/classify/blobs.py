"""Synthetic features for the classifier's tests."""

import numpy as np

CLASS_COUNT = 3
FEATURE_COUNT = 6


def make_blobs(row_count=150, seed=0, sigma=1.0):
    """Return float32 features in Gaussian clusters, and their class indices."""
    class_indices = np.arange(row_count) % CLASS_COUNT
    class_means = 2 * np.eye(CLASS_COUNT, FEATURE_COUNT)
    noise = np.random.default_rng(seed).normal(0, sigma, (row_count, FEATURE_COUNT))
    return (class_means[class_indices] + noise).astype(np.float32), class_indices
