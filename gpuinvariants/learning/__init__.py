"""Datasets, batched feature extraction, training, evaluation and scikit-learn estimators."""
