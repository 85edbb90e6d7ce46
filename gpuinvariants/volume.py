"""An image with its voxel size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self, override

import numpy as np

from gpuinvariants.backend import Backend, choose_backend, get_backend, is_device_array
from gpuinvariants.errors import InputError, UnreadableError
from gpuinvariants.types import Array, BackendChoice, FloatArray, Unit, VoxelSize

_KERNEL_DTYPES = (np.dtype(np.uint8), np.dtype(np.uint16), np.dtype(np.float32))


def make_float32_array(*values: float) -> FloatArray:
    return np.array(values, np.float32)


def copy_with_edge_padding(target: Array, source: Array, first_layer: int = 0) -> None:
    """Fill (channel, z, y, x) `target` with `source` at (`first_layer`, 0, 0), and the rest with its edge values.

    `np.pad` does the same, but its overhead is several times the copy of a crop.
    """
    _, depth, height, width = source.shape
    layers = target[:, first_layer : first_layer + depth]
    layers[:, :, :height, :width] = source
    if layers.shape != source.shape:
        layers[:, :, :height, width:] = source[..., -1:]
        layers[:, :, height:] = layers[:, :, height - 1 : height]
    if target.shape != layers.shape:
        target[:, :first_layer] = layers[:, :1]
        target[:, first_layer + depth :] = layers[:, -1:]


def validate_voxel_size(voxel_size: float | Sequence[float | None]) -> VoxelSize:
    """Return (z, y, x), with None for an unknown length. (y, x), or one number for both, leaves z unknown."""
    sizes: Sequence[float | None] = (
        voxel_size if isinstance(voxel_size, tuple) else np.atleast_1d(np.asarray(voxel_size, object)).tolist()
    )
    is_valid = all(size is None or (isinstance(size, Real) and 0 < size < math.inf) for size in sizes)
    if not (is_valid and 1 <= len(sizes) <= 3):
        raise InputError(
            f"voxel_size (--voxel-size Z,Y,X) must be three positive lengths in micrometres, not {voxel_size!r}. "
            "A single image needs only Y,X, or one number for both."
        )
    if len(sizes) < 3:
        sizes = [None, sizes[0], sizes[-1]]
    z, y, x = (None if size is None else float(size) for size in sizes)
    return z, y, x


@dataclass(frozen=True, eq=False)
class DeferredFlatField:
    """A flat field that `sampling` applies on access. A table is (2, y, x): each pixel's offset, then its factor."""

    channels: FloatArray
    """(channel, 2, y, x): a table for each channel of `Volume.data`."""
    grey: FloatArray
    """The table for `Volume.grey`."""
    cache: dict[object, Any] = field(default_factory=dict)
    """Arrays derived from the tables, reused for the next stack."""

    def get_table(self, channel: int | None) -> FloatArray:
        return self.grey if channel is None else self.channels[channel]


@dataclass(frozen=True, eq=False)
class Volume:
    """A focus stack, a 3D volume or a single image, on either backend.

    Parameters
    ----------
    data : array of shape (y, x), (z, y, x) or (channel, z, y, x)
        Finite grey values. They are stored as (channel, z, y, x), in uint8, uint16 or float32.
    voxel_size : tuple of float, optional
        (z, y, x) in micrometres, with None for an unknown length. For a single image, (y, x) or one number.
    in_pixels : bool, default False
        Measure all lengths in pixels instead of micrometres.
    rgb : bool, default False
        Whether the three channels are colours. Particles are then found in their sum.
    channel : int, optional
        The channel in which particles are found. Required for several channels that are not colours.
    name : str, optional
        What error messages call this volume.
    shading : DeferredFlatField, optional
        Set by `analyze`, which samples so little of a stack that correcting all of it would double its time.

    Examples
    --------
    >>> volume = gi.Volume(np.zeros((20, 300, 400), np.uint8), voxel_size=(1.5, 0.3, 0.3))
    >>> volume.data.shape, volume.spacing
    ((1, 20, 300, 400), (1.5, 0.3, 0.3))
    """

    data: Array
    voxel_size: VoxelSize = (None, None, None)
    in_pixels: bool = False
    rgb: bool = False
    channel: int | None = None
    name: str = field(default="The volume", compare=False)
    shading: DeferredFlatField | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", self._normalize_data())
        object.__setattr__(self, "voxel_size", validate_voxel_size(self.voxel_size))
        self._check_channels()
        self._check_finite()

    def _normalize_data(self) -> Array:
        data = self.backend.xp.asarray(self.data)
        if not 2 <= data.ndim <= 4 or data.size == 0 or data.dtype.kind not in "buif":
            raise InputError(
                f"{self.name} holds {data.dtype} values of shape {data.shape}. "
                "Give real grey values as (y, x), (z, y, x) or (channel, z, y, x)."
            )
        native_dtype = data.dtype.newbyteorder("=")
        data = data.astype(native_dtype if native_dtype in _KERNEL_DTYPES else np.float32, copy=False)
        return data.reshape((1,) * (4 - data.ndim) + data.shape)

    def _check_channels(self) -> None:
        channel_count = len(self.data)
        if self.rgb and channel_count != 3:
            raise InputError(f"{self.name} has {channel_count} channels. With rgb=True, data must be (3, z, y, x).")
        if self.channel is not None and not 0 <= self.channel < channel_count:
            raise InputError(
                f"{self.name} has no channel {self.channel}. Set channel (--channel) from 0 to {channel_count - 1}."
            )

    def _check_finite(self) -> None:
        """Check host data only, because reading a device array would synchronize its stream."""
        data = self.data
        if is_device_array(data) or data.dtype.kind != "f" or (np.isfinite(data.min()) and np.isfinite(data.max())):
            return
        raise UnreadableError(
            f"{self.name} has NaN or infinity in {np.count_nonzero(~np.isfinite(data))} of its {data.size} values. "
            "Export it again, or fill them with the background's grey value."
        )

    @property
    def backend(self) -> Backend:
        """The backend that holds `data`."""
        return get_backend(self.data)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape (z, y, x), without the channels."""
        _, z, y, x = self.data.shape
        return z, y, x

    @property
    def unit(self) -> Unit:
        """The unit of all lengths, "um" or "px"."""
        return "px" if self.in_pixels else "um"

    @property
    def is_planar(self) -> bool:
        """Whether a particle has no layers above or below its own."""
        return self.shape[0] == 1

    @property
    def is_colour(self) -> bool:
        """Whether the volume is RGB and no single channel is selected."""
        return self.rgb and self.channel is None

    @property
    def calibrated(self) -> bool:
        """Whether the voxel size is known along y and x, and along z if there are several layers."""
        z, y, x = self.voxel_size
        return None not in (y, x) and (z is not None or self.is_planar)

    @cached_property
    def grey(self) -> Array:
        """The (z, y, x) grey values in which particles are found."""
        xp = self.backend.xp
        if self.is_colour:
            red, green, blue = self.data
            sum_dtype = np.uint16 if red.dtype == np.uint8 else np.float32
            return xp.ascontiguousarray(red.astype(sum_dtype) + green + blue)
        if self.channel is None and len(self.data) > 1:
            raise InputError(f"{self.name} has {len(self.data)} channels. Set channel (--channel N), counting from 0.")
        return xp.ascontiguousarray(self.data[self.channel or 0])

    @property
    def spacing(self) -> tuple[float, float, float]:
        """The voxel size (z, y, x) in `unit`. Raises `InputError` if it is unknown."""
        z, y, x = self.voxel_size
        if self.in_pixels:
            # The unit is the pixel width. The voxel's known proportions still apply.
            return (z / x if z and x else 1.0), (y / x if y and x else 1.0), 1.0
        if y is None or x is None:
            raise InputError(
                f"{self.name} has no voxel size. Set voxel_size (--voxel-size Z,Y,X) in micrometres, "
                "or measure in pixels with pixels=True (--pixels)."
            )
        if not self.calibrated:
            raise InputError(
                f"{self.name} has no z spacing (y = {y:.6g}, x = {x:.6g} µm). "
                "Set voxel_size (--voxel-size Z,Y,X) in micrometres."
            )
        return z or x, y, x  # a single layer lies at z = 0 whatever its thickness

    def get_extents(self, z: FloatArray) -> FloatArray:
        """Return the size of the image at each depth.

        Parameters
        ----------
        z : array of shape (n,)
            Depths, in `unit`.

        Returns
        -------
        array of shape (n, 2)
            The height and width in pixels, as float32.
        """
        extent = self.backend.get_constant(make_float32_array, *self.shape[1:])
        return self.backend.xp.broadcast_to(extent, (len(z), 2))

    def to(self, backend: BackendChoice | Backend) -> Self:
        """Move the volume to a backend.

        Parameters
        ----------
        backend : {"auto", "cuda", "cpu"}
            The target. "auto" is CUDA if a kernel runs, and otherwise the CPU.

        Returns
        -------
        Volume
            This volume if it is on that backend already, and otherwise a copy.
        """
        target = choose_backend(backend)
        return self if target is self.backend else replace(self, data=target.transfer_array(self.data))


@dataclass(frozen=True, eq=False)
class ImageBatch(Volume):
    """Unrelated images, concatenated along z, so that one launch processes all of them.

    Each image lies in the top left corner of its layers, padded with its edge values.
    """

    sizes: FloatArray | None = None
    """(z, 2): the height and width of each layer's image. None if the images fill their layers."""
    depth: int = 1
    """The number of layers of each image. Above 1, the images are focus stacks."""

    @classmethod
    def from_images(cls, images: Sequence[Volume]) -> Self:
        """Batch host images that agree in everything but their height and width."""
        first = images[0]
        sizes = np.array([image.data.shape[2:] for image in images])
        dtype = np.result_type(*{image.data.dtype for image in images})
        depth = first.shape[0]
        data = np.empty((len(first.data), len(images) * depth, *sizes.max(axis=0)), dtype)
        for index, image in enumerate(images):
            copy_with_edge_padding(data[:, index * depth : (index + 1) * depth], image.data)
        return cls(
            data,
            voxel_size=first.spacing if depth > 1 else (1.0, *first.spacing[1:]),
            in_pixels=first.in_pixels,
            rgb=first.rgb,
            channel=first.channel,
            name=first.name,
            sizes=sizes.repeat(depth, axis=0).astype(np.float32),
            depth=depth,
        )

    @override
    def to(self, backend: BackendChoice | Backend) -> Self:
        batch = super().to(backend)
        if batch is self or self.sizes is None:
            return batch
        return replace(batch, sizes=batch.backend.transfer_array(self.sizes))

    @property
    @override
    def is_planar(self) -> bool:
        return self.depth == 1

    @override
    def get_extents(self, z: FloatArray) -> FloatArray:
        if self.sizes is None:
            return super().get_extents(z)
        layers = z if self.is_planar else self.backend.xp.rint(z / np.float32(self.spacing[0]))
        return self.sizes[layers.astype(np.int32)]
