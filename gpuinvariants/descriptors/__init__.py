"""Rotation-invariant features. A descriptor is a subclass of `base.Descriptor` and one line in `registry`."""
