"""Detecting particles, as approximate borders with a score."""
