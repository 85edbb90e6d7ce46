"""The function that a kernel applies at each of its points: a function of one channel's grey value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.errors import InputError
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

type GreyFunction = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True)
class Sensor:
    """The function f of one kernel point, and the channel to which it applies.

    Parameters
    ----------
    function : callable, optional
        Maps an array of grey values to an array of the same shape and backend. By default the identity.
    channel : int, optional
        The channel, from 0. By default the volume's `grey`.

    Examples
    --------
    >>> volume = gi.Volume(np.full((2, 1, 1, 1), 9.0))
    >>> gi.haar.Sensor(gi.haar.power(0.5), channel=1).read(volume)
    array([[[3.]]], dtype=float32)
    """

    function: GreyFunction | None = None
    channel: int | None = None

    def read(self, volume: Volume) -> FloatArray:
        """Apply the function to the channel.

        Parameters
        ----------
        volume : Volume
            On either backend.

        Returns
        -------
        array of shape (z, y, x)
            The function's values, as float32.
        """
        channel_count = len(volume.data)
        if self.channel is not None and not 0 <= self.channel < channel_count:
            raise InputError(
                f"{volume.name} has no channel {self.channel}. Set the sensor's channel from 0 to {channel_count - 1}."
            )
        pixels = volume.grey if self.channel is None else volume.data[self.channel]
        grey = pixels.astype(np.float32, copy=False)
        if self.function is None:
            return grey
        with np.errstate(all="ignore"):  # the caller checks that its result is finite
            return self.function(grey).astype(np.float32, copy=False)


type SensorLike = Sensor | GreyFunction | None
type KernelFunctions = SensorLike | Sequence[SensorLike]
"""One function for all of a kernel's points, or one per point."""


def create_sensors(functions: KernelFunctions, point_count: int) -> tuple[Sensor, ...]:
    """Return one sensor per kernel point."""
    point_functions = functions if isinstance(functions, Sequence) else [functions] * point_count
    if len(point_functions) != point_count:
        raise InputError(
            f"functions must be one function, or one for each of the kernel's {point_count} points, "
            f"not {len(point_functions)}."
        )
    return tuple(function if isinstance(function, Sensor) else Sensor(function) for function in point_functions)


def power(exponent: float) -> GreyFunction:
    """Create the kernel function sign(v) |v|^exponent, which is also defined for negative grey values.

    Parameters
    ----------
    exponent : float
        A positive number.

    Returns
    -------
    callable
        The function of an array of grey values, on either backend.

    Examples
    --------
    >>> gi.haar.power(0.5)(np.array([-4.0, 9.0]))
    array([-2.,  3.])
    """
    if not exponent > 0:
        raise InputError(f"exponent must be positive, so that an empty background contributes 0, not {exponent}.")

    def apply_power(grey: FloatArray) -> FloatArray:
        xp = get_backend(grey).xp
        magnitude = xp.abs(grey)
        return xp.copysign(xp.sqrt(magnitude) if exponent == 0.5 else magnitude ** np.float32(exponent), grey)

    return apply_power


def level(value: float, width: float) -> GreyFunction:
    """Create a triangular kernel function, which selects one grey level.

    Parameters
    ----------
    value : float
        The grey value at which the function is 1.
    width : float
        The distance from `value`, in grey values, at which it has fallen linearly to 0.

    Returns
    -------
    callable
        The function of an array of grey values, on either backend.

    Examples
    --------
    >>> gi.haar.level(100, width=20)(np.array([70.0, 90.0, 100.0]))
    array([0. , 0.5, 1. ])
    """
    if not width > 0:
        raise InputError(f"width must be positive, not {width}.")

    def apply_triangle(grey: FloatArray) -> FloatArray:
        return get_backend(grey).xp.maximum(1 - abs(grey - np.float32(value)) / np.float32(width), 0)

    return apply_triangle
