"""Flat-field correction of uneven illumination and of dust on the camera (thesis 2.5)."""

import functools
import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from gpuinvariants.backend import DeviceCacheMixin, to_host
from gpuinvariants.correct.layers import map_layer_batches, split_layers
from gpuinvariants.errors import InputError
from gpuinvariants.types import FloatArray, IntArray
from gpuinvariants.volume import DeferredFlatField, Volume

_MIN_LIVE_RESPONSE = 0.02  # of the median response; a pixel below it is dead
_MAX_DEAD_FRACTION = 0.2
_MAX_SATURATED_FRACTION = 0.05
_MIN_STACK_COUNT = 5
_SAMPLED_LAYER_COUNT = 6
_MEDIAN_STRIDE = 4
_MAX_CLEAR_QUANTILE = 0.85


class _DeadPixelRepair(NamedTuple):
    dead_indices: IntArray
    """Flat indices within a layer."""
    nearest_live_indices: IntArray
    response: FloatArray
    """The response, with each dead pixel's taken from the nearest live one."""


def _average_layers(volume: Volume) -> FloatArray:
    """Return the (channels, 1, y, x) mean, on the volume's backend."""
    mean_layer: FloatArray = volume.data.mean(axis=1, keepdims=True, dtype=np.float32)
    return mean_layer


def _check_image_shape(volume: Volume, expected_shape: tuple[int, ...], reference_name: str) -> None:
    """Compare the channel count, height and width with a (channels, z, y, x) shape."""
    channel_count, _, height, width = volume.data.shape
    expected_channel_count, _, expected_height, expected_width = expected_shape
    if (channel_count, height, width) != (expected_channel_count, expected_height, expected_width):
        raise InputError(
            f"{reference_name} has {expected_channel_count} channel(s) of {expected_height} × {expected_width} pixels, "
            f"and {volume.name} has {channel_count} of {height} × {width}. "
            "Record both with the same camera, binning and region."
        )


def _check_exposure(blank: Volume) -> None:
    """Reject an integer image with many pixels at the maximum of its bit depth."""
    if blank.data.dtype.kind != "u":
        return
    maximum = int(blank.data.max())
    is_full_scale = maximum >= 255 and (maximum + 1).bit_count() == 1
    if is_full_scale and np.mean(blank.data == maximum) > _MAX_SATURATED_FRACTION:
        raise InputError(f"{blank.name} is overexposed. Record the blank with the stacks' exposure or less.")


@dataclass(frozen=True, eq=False)
class FlatField(DeviceCacheMixin):
    """Each pixel's response to light and its dark value, with which uneven illumination is corrected.

    Make one with `from_blank`, `from_exposures` or `estimated`.

    Parameters
    ----------
    response : numpy.ndarray of shape (channels, 1, y, x)
        The relative response, with a median of 1.
    dark : numpy.ndarray of shape (channels, 1, y, x), optional
        The grey values without light.
    name : str, optional
        What error messages call this flat field.

    Examples
    --------
    >>> response = np.tile([0.5, 1.0, 1.5], (2, 1))
    >>> flat_field = gi.FlatField.from_blank(gi.Volume(200 * response))
    >>> flat_field.apply(gi.Volume(80 * response)).grey[0, 0]
    array([80., 80., 80.], dtype=float32)
    """

    response: FloatArray
    dark: FloatArray | None = None
    name: str = "The flat field"

    @classmethod
    def _from_signal(cls, signal: FloatArray, dark: FloatArray | None, name: str) -> Self:
        """Normalize the host array `signal`, from which `dark` is already subtracted."""
        median_signal = np.median(signal, axis=(1, 2, 3), keepdims=True)
        if not (median_signal > 0).all() or np.mean(signal < _MIN_LIVE_RESPONSE * median_signal) > _MAX_DEAD_FRACTION:
            raise InputError(f"{name} is dark in large parts. Record an empty slide with the lamp on.")
        return cls((signal / median_signal).astype(np.float32), dark, name)

    @classmethod
    def from_blank(cls, blank: Volume | None, dark: Volume | None = None) -> Self:
        """Make a flat field from an empty slide and a dark recording. The layers of each are averaged.

        Parameters
        ----------
        blank : Volume or None
            A recording of an empty slide. With None, only the dark values are corrected.
        dark : Volume, optional
            A recording without light.

        Returns
        -------
        FlatField
            With the channels, height and width of the recordings.
        """
        if blank is None:
            if dark is None:
                raise InputError("A flat field needs blank (--flat-field) or dark (--dark), but both are None.")
            dark_layer = _average_layers(dark.to("cpu"))
            return cls(np.ones_like(dark_layer), dark_layer, dark.name)

        blank = blank.to("cpu")
        if dark is not None:
            _check_image_shape(blank, dark.data.shape, dark.name)
        _check_exposure(blank)
        if dark is None:
            return cls._from_signal(_average_layers(blank), None, blank.name)
        dark_layer = _average_layers(dark.to("cpu"))
        return cls._from_signal(_average_layers(blank) - dark_layer, dark_layer, blank.name)

    @classmethod
    def from_exposures(cls, blanks: Sequence[Volume], times: Sequence[float]) -> Self:
        """Fit a straight line to each pixel's values at several exposure times (thesis 2.5.1).

        Parameters
        ----------
        blanks : sequence of Volume
            Recordings of an empty slide.
        times : sequence of float
            The exposure time of each recording, in any unit. At least two must differ.

        Returns
        -------
        FlatField
            With the slopes as the response and the intercepts as the dark values.
        """
        if len(blanks) != len(times) or len(set(times)) < 2:
            raise InputError(
                f"times must have an exposure time for each of the {len(blanks)} blanks, and at least two different "
                f"ones, not {list(times)}."
            )
        for blank in blanks:
            _check_image_shape(blank, blanks[0].data.shape, blanks[0].name)
        images = np.array([_average_layers(blank.to("cpu")) for blank in blanks])
        slopes, intercepts = np.tensordot(np.linalg.pinv(np.vander(np.asarray(times, float), 2)), images, 1)
        return cls._from_signal(slopes, intercepts.astype(np.float32), blanks[0].name)

    @classmethod
    def estimated(cls, stacks: Iterable[Volume], dark: Volume | None = None) -> Self:
        """Estimate a flat field from the pattern that all of a sample's stacks have in common.

        Parameters
        ----------
        stacks : iterable of Volume
            At least five illuminated bright-field stacks from different positions on the slide.
        dark : Volume, optional
            A recording without light.

        Returns
        -------
        FlatField
            With the channels, height and width of the stacks.
        """
        dark_layer = None if dark is None else _average_layers(dark.to("cpu"))
        images: list[FloatArray] = []
        for stack in stacks:
            if dark is not None:
                _check_image_shape(stack, dark.data.shape, dark.name)
            if images:
                _check_image_shape(stack, images[0].shape, "The first stack")
            layer_stride = max(stack.shape[0] // _SAMPLED_LAYER_COUNT, 1)
            (image,) = to_host(_average_layers(replace(stack, data=stack.data[:, ::layer_stride])))
            if dark_layer is not None:
                image = image - dark_layer
            brightness = np.median(image[..., ::_MEDIAN_STRIDE, ::_MEDIAN_STRIDE])
            if brightness > 0:
                images.append(image / brightness)
        if len(images) < _MIN_STACK_COUNT:
            raise InputError(
                f"A flat field is estimated from {_MIN_STACK_COUNT} or more illuminated stacks, not {len(images)}. "
                "Use a recording of an empty slide (--flat-field FILE)."
            )
        # Particles only darken a pixel, so its unobstructed values lie above its median.
        clear_ranks = slice(len(images) // 2, math.ceil(_MAX_CLEAR_QUANTILE * len(images)))
        signal = np.sort(images, axis=0)[clear_ranks].mean(axis=0)
        return cls._from_signal(signal, dark_layer, "The estimated flat field")

    @functools.cached_property
    def fingerprint(self) -> str:
        """The SHA-256 digest of `response` and `dark`."""
        dark_bytes = b"" if self.dark is None else self.dark.tobytes()
        return hashlib.sha256(self.response.tobytes() + dark_bytes).hexdigest()

    def check_shape(self, volume: Volume) -> None:
        """Raise `InputError` unless a volume has this flat field's channel count, height and width.

        Parameters
        ----------
        volume : Volume
            The recording to correct.
        """
        _check_image_shape(volume, self.response.shape, self.name)

    def crop_region(self, rows: slice, columns: slice) -> Self:
        """Restrict the flat field to a region of the image.

        Parameters
        ----------
        rows, columns : slice
            The region, in pixels.

        Returns
        -------
        FlatField
            This object, with its cached tables, if the region is the entire image.
        """
        response = self.response[..., rows, columns]
        if response.shape == self.response.shape:
            return self
        return replace(self, response=response, dark=None if self.dark is None else self.dark[..., rows, columns])

    @functools.cached_property
    def _dead_pixel_repair(self) -> _DeadPixelRepair:
        from scipy import ndimage

        is_dead = np.any(self.response[:, 0] < _MIN_LIVE_RESPONSE, axis=0)
        if not is_dead.any():
            return _DeadPixelRepair(np.empty(0, int), np.empty(0, int), self.response)
        rows, columns = ndimage.distance_transform_edt(is_dead, return_distances=False, return_indices=True)
        return _DeadPixelRepair(
            dead_indices=np.flatnonzero(is_dead),
            nearest_live_indices=(rows * is_dead.shape[1] + columns)[is_dead],
            response=self.response[..., rows, columns],
        )

    def apply(self, volume: Volume) -> Volume:
        """Correct a volume. A pixel that does not respond to light takes its nearest live neighbour's value.

        Parameters
        ----------
        volume : Volume
            A recording from the same camera, on either backend.

        Returns
        -------
        Volume
            (grey value − `dark`) / `response`, as float32.
        """
        self.check_shape(volume)
        backend = volume.backend
        dead_indices, live_indices, response = map(backend.transfer_array, self._dead_pixel_repair)
        dark = None if self.dark is None else backend.transfer_array(self.dark)
        data = backend.xp.empty(volume.data.shape, np.float32)

        def correct_batch(batch: slice) -> None:
            for channel, layers in enumerate(data[:, batch]):
                layers[...] = volume.data[channel, batch]
                if dark is not None:
                    layers -= dark[channel]
                if len(dead_indices):
                    pixels = layers.reshape(len(layers), -1)
                    pixels[:, dead_indices] = pixels[:, live_indices]
                layers /= response[channel]

        map_layer_batches(correct_batch, split_layers(data.shape, backend), backend)
        return replace(volume, data=data)

    def apply_deferred(self, volume: Volume) -> Volume:
        """Attach the correction to a focus stack, so that only the pixels that the stages sample are corrected.

        Parameters
        ----------
        volume : Volume
            A transmitted-light recording from the same camera, on either backend.

        Returns
        -------
        Volume
            The uncorrected data with `shading` set, or the result of `apply` if there are dead pixels.
        """
        if len(self._dead_pixel_repair.dead_indices):
            return self.apply(volume)
        cache_key = (volume.backend, volume.is_colour, volume.channel)
        return replace(volume, shading=self.get_cached(cache_key, lambda: self._upload_tables(volume)))

    def _upload_tables(self, volume: Volume) -> DeferredFlatField:
        dark = np.zeros_like(self.response) if self.dark is None else self.dark
        channel = volume.channel or 0
        grey_channels = slice(None) if volume.is_colour else slice(channel, channel + 1)
        channel_tables = np.concatenate([dark, 1 / self.response], axis=1)
        grey_table = np.concatenate([dark[grey_channels].sum(axis=0), 1 / self.response[grey_channels].mean(axis=0)])
        return DeferredFlatField(
            channels=volume.backend.transfer_array_blocking(channel_tables),
            grey=volume.backend.transfer_array_blocking(grey_table),
        )
