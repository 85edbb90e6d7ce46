"""The source of a grain's patch features: layers of a pretrained network, or rectified derivatives."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from gpuinvariants.backend import get_backend, to_host
from gpuinvariants.errors import InputError
from gpuinvariants.saco.network import WEIGHTS_SETTINGS, Network, load_network
from gpuinvariants.types import FilePath, FloatArray

BUILTIN = "builtin"
_RESNET50 = "resnet50.a1_in1k"
_DINOV2 = "vit_small_patch14_dinov2.lvd142m"
_VGG19 = "vgg19.tv_in1k"
_VGG19_CONV4_3 = "features.24"
_SHORT_NAMES = {
    "facebook/dinov2-small": _DINOV2,
    "dinov2": _DINOV2,
    "resnet18": "resnet18.a1_in1k",
    "resnet50": _RESNET50,
    "vgg19": _VGG19,
}

# Default image sizes, in pixels.
_BUILTIN_IMAGE_SIZE = 96
_PATCH14_IMAGE_SIZE = 140
_NETWORK_IMAGE_SIZE = 160

_CELL_SIZE = 8
_DERIVATIVE_SIGMAS = (0.7, 1.5, 3.0)
_COLOUR_WEIGHT = np.float32(0.3)


def _compute_central_difference(images: FloatArray, axis: int) -> FloatArray:
    xp = get_backend(images).xp
    difference: FloatArray = xp.roll(images, 1, axis) - xp.roll(images, -1, axis)
    return difference


def _sum_cells(images: FloatArray) -> FloatArray:
    count, size, _ = images.shape
    cells_per_side = size // _CELL_SIZE
    row_sums = images.reshape(count, cells_per_side, _CELL_SIZE, size).sum(axis=2)
    sums: FloatArray = row_sums.reshape(count, cells_per_side, cells_per_side, _CELL_SIZE).sum(axis=3)
    return sums


def _compute_rectified_derivatives(images: FloatArray) -> FloatArray:
    """For each 3 × 3 cells, return each cell's mean colour, and both signs of five derivatives at three scales."""
    backend = get_backend(images)
    xp = backend.xp
    grey = images.mean(axis=1)
    channels = [_sum_cells(xp.abs(images[:, colour])) * _COLOUR_WEIGHT for colour in range(3)]
    for sigma in _DERIVATIVE_SIGMAS:
        blurred = backend.ops.blur_patches(grey, sigma) * np.float32(sigma)
        dy = _compute_central_difference(blurred, axis=1)
        dx = _compute_central_difference(blurred, axis=2)
        dyy = sigma * _compute_central_difference(dy, axis=1)
        dyx = sigma * _compute_central_difference(dy, axis=2)
        dxx = sigma * _compute_central_difference(dx, axis=2)
        for derivative in (dy, dx, dyy, dyx, dxx):
            signed_sum = _sum_cells(derivative)
            absolute_sum = _sum_cells(xp.abs(derivative))
            channels += [absolute_sum + signed_sum, absolute_sum - signed_sum]

    cells = xp.sqrt(xp.maximum(xp.stack(channels, axis=3), 0) / _CELL_SIZE**2 + np.float32(1e-4))
    map_size = cells.shape[1] - 2
    return xp.concatenate([cells[:, y : y + map_size, x : x + map_size] for y, x in np.ndindex(3, 3)], axis=3)


@dataclass(frozen=True)
class Backbone:
    """The feature extractor of `Saco` and `Hybrid`.

    Parameters
    ----------
    name : str
        A pretrained timm model, or "builtin" for rectified derivatives, which need no network.
    layers : tuple of str, optional
        The modules whose outputs are used. By default the stage at two thirds of the network's depth.
    size : int, optional
        The side of the input images in pixels. By default one that suits the model.
    sha256 : str, optional
        The hash of the weights file. If it is set, other weights are refused.
    weights_directory : pathlib.Path, optional
        Holds NAME.safetensors. By default the variable GPUINVARIANTS_WEIGHTS, or else the Hugging Face hub. It is
        not compared, hashed or stored.

    Examples
    --------
    >>> backbone = gi.saco.Backbone("builtin")
    >>> grain = gi.simulate_grain("Betula", seed=0)
    >>> images = gi.saco.grain_pictures(grain, gi.locate(grain, "transmitted"), backbone.side, colour=False)
    >>> [feature_map.shape for feature_map in backbone.maps(images)]
    [(1, 10, 10, 297)]
    """

    name: str
    layers: tuple[str, ...] = ()
    size: int = 0
    sha256: str = ""
    weights_directory: Path | None = field(default=None, compare=False, repr=False, kw_only=True)

    @classmethod
    def named(cls, text: str) -> Self:
        """Parse the value of the --backbone option.

        Parameters
        ----------
        text : str
            NAME or NAME:LAYER,LAYER. "vgg19" without layers is the SACO paper's conv4_3.

        Returns
        -------
        Backbone
            With timm's full name for the model.
        """
        name, _, layer_list = text.partition(":")
        layers = tuple(layer for layer in layer_list.split(",") if layer)
        if name == "vgg19" and not layers:
            layers = (_VGG19_CONV4_3,)
        return cls(_SHORT_NAMES.get(name, name.removeprefix("timm/")), layers)

    @property
    def side(self) -> int:
        """The side of the input images in pixels: `size`, or the model's default."""
        if self.size:
            return self.size
        if self.name == BUILTIN:
            return _BUILTIN_IMAGE_SIZE
        return _PATCH14_IMAGE_SIZE if "patch14" in self.name else _NETWORK_IMAGE_SIZE

    def with_weights(self, directory: FilePath | None) -> Self:
        """Set `weights_directory`.

        Parameters
        ----------
        directory : path or None
            It is made absolute, because a worker may have another working directory.

        Returns
        -------
        Backbone
            An equal backbone.
        """
        return replace(self, weights_directory=Path(directory).absolute() if directory else None)

    def pinned(self) -> Self:
        """Load the network and make its defaults explicit, as a model stores them.

        Returns
        -------
        Backbone
            With `layers`, `size` and `sha256` set. The "builtin" backbone returns itself.
        """
        if self.name == BUILTIN:
            return self
        network = self._load_network()
        return replace(self, layers=network.layers, size=self.side, sha256=network.sha256)

    def maps(self, pictures: FloatArray) -> list[FloatArray]:
        """Compute the feature map of each layer.

        Parameters
        ----------
        pictures : array of shape (n, 3, side, side)
            From `grain_pictures`, on either backend.

        Returns
        -------
        list of array of shape (n, rows, columns, features)
            One for each layer, on the same backend.
        """
        if self.name == BUILTIN:
            return [_compute_rectified_derivatives(pictures)]
        backend = get_backend(pictures)
        (host_images,) = to_host(pictures)
        feature_maps = self._load_network().compute_feature_maps(host_images, use_gpu=backend.name == "cuda")
        return [backend.transfer_array(feature_map) for feature_map in feature_maps]

    def _load_network(self) -> Network:
        network = load_network(self.name, self.layers, self.side, self.weights_directory)
        if self.sha256 and self.sha256 != network.sha256:
            raise InputError(
                f"The model was trained with other weights for {self.name} (SHA-256 {self.sha256[:12]}) than those in "
                f"{network.weights_file} ({network.sha256[:12]}). Set {WEIGHTS_SETTINGS} to their directory."
            )
        return network


DEFAULT_BACKBONE = Backbone(_RESNET50, ("layer1", "layer2", "layer3"))


def build_cell_positions(map_size: int) -> FloatArray:
    """Return (map_size², 2): the centre (y, x) of each cell of a feature map, from -1 to 1."""
    positions: FloatArray = (np.indices((map_size, map_size)).reshape(2, -1).T + 0.5) * (2 / map_size) - 1
    return positions
