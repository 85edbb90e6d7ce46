"""Patches, cubes and rays around particles. Only this package applies a deferred flat field."""
