"""One module per family of image files, listed in registry.py. A reader loads no pixels until they are requested."""
