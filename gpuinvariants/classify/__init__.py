"""Classification of particles by their features. This package knows no descriptor."""
