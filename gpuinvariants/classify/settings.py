"""The settings of a classifier's training. The command line reads them, so this module does not import NumPy."""

import math
import warnings
from dataclasses import dataclass
from typing import Literal, get_args

from gpuinvariants.errors import InputError, validate_choice

type Method = Literal["rbf", "linear", "intersection", "nearest"]
"""An SVM's kernel, or one nearest neighbour in the L1 distance."""
type Preference = Literal["balanced", "precision", "recall"]
"""The rule that sets the rejection threshold."""

METHODS: tuple[Method, ...] = get_args(Method.__value__)
PREFERENCES: tuple[Preference, ...] = get_args(Preference.__value__)
_DEFAULT_PRECISION = 0.99


@dataclass(frozen=True, init=False)
class Training:
    """The settings with which a classifier is trained.

    Parameters
    ----------
    method : {"rbf", "linear", "intersection", "nearest"}, default "rbf"
        The kernel of the one-vs-rest SVMs, or "nearest" for one nearest neighbour in the L1 distance.
    width : float, optional
        The kernel's γ times the mean distance between training grains, which is squared for "rbf" and "linear".
        By default, cross-validation selects it for "rbf". "nearest" takes neither `width` nor `cost`.
    cost : float, optional
        The SVM's C. By default, cross-validation selects it.
    prefer : {"balanced", "precision", "recall"}, optional
        What is rejected. "balanced" is the thesis's rule that exactly one class must claim a grain. "recall" rejects
        only what is unlike every class. "precision" rejects enough to reach `precision` in cross-validation.
        The default is "precision" if `precision` is given, and otherwise "balanced".
    precision : float, optional
        The target of `prefer="precision"`, as a fraction. The default is 0.99.

    Examples
    --------
    >>> gi.Training(precision=0.95)
    Training(method='rbf', width=None, cost=None, prefer='precision', precision=0.95)
    """

    method: Method = "rbf"
    width: float | None = None
    cost: float | None = None
    prefer: Preference = "balanced"
    precision: float = _DEFAULT_PRECISION

    def __init__(
        self,
        method: Method = "rbf",
        width: float | None = None,
        cost: float | None = None,
        prefer: Preference | None = None,
        precision: float | None = None,
    ) -> None:
        if prefer is None:
            prefer = "balanced" if precision is None else "precision"
        if precision is None:
            precision = _DEFAULT_PRECISION
        validate_choice(method, METHODS, "method (--method)")
        validate_choice(prefer, PREFERENCES, "prefer (--prefer)")
        for parameter, value in (("width", width), ("cost", cost)):
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{parameter} must be a positive number or None, not {value}.")
            if value is not None and method == "nearest":
                raise InputError(f"{parameter} ({value}) has no effect with method 'nearest'. Omit {parameter}.")
        if not 0 < precision <= 1:
            raise InputError(f"precision (--precision) must be a fraction such as 0.99, not {precision}.")
        # This is no error, because a comparison of the rules may pass the same target to each.
        if prefer != "precision" and precision != _DEFAULT_PRECISION:
            warnings.warn(f"precision ({precision}) has no effect with prefer {prefer!r}.", stacklevel=2)
        vars(self).update(method=method, width=width, cost=cost, prefer=prefer, precision=precision)
