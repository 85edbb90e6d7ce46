"""The napari plugin. Only `widget.py` uses Qt, and nothing else in gpuinvariants imports this package."""
