"""SACO-I and SACO-II: least squares and one soft threshold in place of a lasso (Kong et al., 3.2)."""

import functools
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpuinvariants.backend import Backend, DeviceCacheMixin, get_backend
from gpuinvariants.errors import InputError, validate_choice
from gpuinvariants.types import FloatArray

type Variant = Literal[1, 2]

DEFAULT_SPARSITY = 0.003
DEFAULT_LOCALITY = 3.0


def validate_variant(variant: Variant) -> None:
    validate_choice(variant, (1, 2), "variant (--variant)")


class _CodingMatrices(NamedTuple):
    """The paper's Ω, transposed and factored."""

    projection: FloatArray
    """(features, atoms), shared by all patches."""
    patch_inverses: FloatArray | None
    """(patches, atoms, atoms), in variant 2."""
    thresholds: FloatArray
    """Broadcasts to (patches, atoms)."""


@dataclass(frozen=True, eq=False)
class Coder(DeviceCacheMixin):
    """A sparse coder for patches on a fixed grid, which prefers atoms from nearby positions.

    An atom's weight w is its distance from the patch.

    Parameters
    ----------
    atoms : numpy.ndarray of shape (atoms, features)
        The dictionary.
    positions : numpy.ndarray of shape (atoms, 2)
        The (y, x) of each atom.
    grid : numpy.ndarray of shape (patches, 2)
        The (y, x) of each patch, in the same unit.
    variant : {1, 2}, default 2
        In SACO-I the threshold is `sparsity` × w (eq. 15). In SACO-II it is `sparsity`, after a penalty of
        `locality` × w² (eq. 16).
    sparsity : float, default 0.003
        The soft threshold of the codes.
    locality : float, default 3.0
        The penalty on distant atoms in variant 2.
    ridge : float, default 0.1
        The regularization that bounds the codes if atoms are similar or outnumber the features.
    spatial : bool, default True
        If False, w is 1 for all atoms.

    Examples
    --------
    >>> coder = gi.saco.Coder(np.eye(2), np.zeros((2, 2)), np.ones((1, 2)), 1, sparsity=0.5, ridge=0, spatial=False)
    >>> coder.codes(np.array([[[2.0, 0.3]]]))
    array([[[1.5, 0. ]]], dtype=float32)
    """

    atoms: FloatArray
    positions: FloatArray
    grid: FloatArray
    variant: Variant = 2
    sparsity: float = DEFAULT_SPARSITY
    locality: float = DEFAULT_LOCALITY
    ridge: float = 0.1
    spatial: bool = True

    def __post_init__(self) -> None:
        validate_variant(self.variant)
        if len(self.positions) != len(self.atoms):
            raise InputError(f"positions must have {len(self.atoms)} rows, one per atom, not {len(self.positions)}.")

    @functools.cached_property
    def weights(self) -> FloatArray:
        """The weights w, of shape (patches, atoms)."""
        distances: FloatArray = np.linalg.norm(self.grid[:, None] - self.positions, axis=2)
        return distances if self.spatial else np.ones_like(distances)

    def _build_matrices(self, backend: Backend) -> _CodingMatrices:
        def upload(matrix: ArrayLike) -> FloatArray:
            return backend.transfer_array_blocking(np.ascontiguousarray(matrix, np.float32))

        atoms = self.atoms.astype(float)
        gram = atoms @ atoms.T + self.ridge * np.eye(len(atoms))
        if self.variant == 1:
            return _CodingMatrices(upload(np.linalg.solve(gram, atoms).T), None, upload(self.sparsity * self.weights))
        inverses = [
            np.linalg.inv(gram + np.diag(self.locality * patch_weights**2)).astype(np.float32)
            for patch_weights in self.weights
        ]
        return _CodingMatrices(upload(atoms.T), upload(inverses), upload([[self.sparsity]]))

    def codes(self, patches: FloatArray) -> FloatArray:
        """Compute the sparse code of each patch.

        Parameters
        ----------
        patches : array of shape (n, patches, features)
            In the order of `grid`, on either backend.

        Returns
        -------
        array of shape (n, patches, atoms)
            With dtype float32, on the same backend.
        """
        backend = get_backend(patches)
        patch_count = len(self.grid)
        feature_count = self.atoms.shape[1]
        if patches.shape[1:] != (patch_count, feature_count):
            raise InputError(f"patches must have the shape (n, {patch_count}, {feature_count}), not {patches.shape}.")

        matrices = self.get_cached(backend, lambda: self._build_matrices(backend))
        patch_rows = patches.astype(np.float32, copy=False).reshape(-1, feature_count)
        dense_codes = (patch_rows @ matrices.projection).reshape(len(patches), patch_count, -1)
        if matrices.patch_inverses is not None:
            dense_codes = (dense_codes.transpose(1, 0, 2) @ matrices.patch_inverses).transpose(1, 0, 2)
        codes: FloatArray = dense_codes - backend.xp.clip(dense_codes, -matrices.thresholds, matrices.thresholds)
        return codes


def pooled(codes: FloatArray) -> FloatArray:
    """Pool the codes of each grain's patches into its features.

    Parameters
    ----------
    codes : array of shape (n, patches, atoms)
        From `Coder.codes`, on either backend.

    Returns
    -------
    array of shape (n, 2 × atoms)
        The square root of each atom's mean positive code, followed by that of its mean negative code.

    Examples
    --------
    >>> gi.saco.pooled(np.array([[[8.0], [-2.0]]])).round(3)
    array([[2., 1.]])
    """
    xp = get_backend(codes).xp
    mean = codes.mean(axis=1)
    mean_magnitude = xp.abs(codes).mean(axis=1)
    rectified_means = xp.concatenate([mean_magnitude + mean, mean_magnitude - mean], axis=1) / 2
    return xp.sqrt(xp.maximum(rectified_means, 0) + np.float32(1e-6))
