"""Workflows from files to files: analyze, reclassify, correct, season and simulate."""
