"""Ordered maps of jobs over threads, processes or a Dask cluster."""
