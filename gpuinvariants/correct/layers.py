"""Corrections that treat each layer by itself, so that the temporary arrays stay small."""

from collections.abc import Callable, Sequence

from gpuinvariants.backend import Backend
from gpuinvariants.parallel import map_in_parallel

_BATCH_VOXELS = {"cpu": 2**18, "cuda": 2**24}  # on the CPU, a batch's temporary arrays stay in cache


def split_layers(shape: Sequence[int], backend: Backend) -> list[slice]:
    """Return consecutive batches of the layers of a (..., z, y, x) array."""
    layer_count, height, width = shape[-3:]
    batch_size = max(_BATCH_VOXELS[backend.name] // (height * width), 1)
    return [slice(start, start + batch_size) for start in range(0, layer_count, batch_size)]


def map_layer_batches[Batch, Result](
    function: Callable[[Batch], Result], batches: Sequence[Batch], backend: Backend
) -> list[Result]:
    """The CPU uses threads. A GPU's work must stay on the caller's stream."""
    return map_in_parallel(function, batches) if backend.name == "cpu" else list(map(function, batches))
