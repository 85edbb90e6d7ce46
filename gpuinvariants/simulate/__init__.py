"""Synthetic samples with ground truth."""
