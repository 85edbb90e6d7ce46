"""The columns that `measure_regions` returns."""

from collections.abc import Mapping, Sequence

import numpy as np

from gpuinvariants.learning.region_features import RegionDescriptor
from gpuinvariants.pipeline.region_inputs import RegionInputs
from gpuinvariants.pipeline.region_statistics import RegionStatistics
from gpuinvariants.types import Array, FloatArray

# The floor keeps a nearly constant feature's rounding errors from being amplified to unit variance.
_MIN_STANDARD_DEVIATION = 1e-3


class RegionTable(dict[str, Array]):
    """The result of `measure_regions`: a dictionary of columns, which `pandas.DataFrame` accepts.

    Parameters
    ----------
    columns : mapping of str to numpy.ndarray
        All columns but the invariants.
    features : numpy.ndarray of shape (n, features)
        The invariants' columns as one float32 matrix.
    descriptor : object or None
        What computed `features`.

    Attributes
    ----------
    features : numpy.ndarray of shape (n, features)
        As the parameter.
    feature_names : list of str
        The name of each column of `features`.
    feature_weights : numpy.ndarray of shape (features,)
        The factor for each standardized feature that gives each block its share of a squared distance.

    Examples
    --------
    >>> labels = np.zeros((40, 80), np.uint8)
    >>> labels[10:30, 10:30] = 4
    >>> labels[10:30, 45:70] = 9
    >>> table = gi.measure_regions(labels, 10.0 * labels)
    >>> table.feature_names[0], len(table.get_weighted_features())
    ('ch0_size', 2)
    """

    def __init__(self, columns: Mapping[str, Array], features: FloatArray, descriptor: RegionDescriptor | None) -> None:
        self.features = features
        self.feature_names = descriptor.names if descriptor else []
        self.feature_weights = descriptor.get_weights() if descriptor else np.empty(0, np.float32)
        self._is_standardized = descriptor is not None and descriptor.is_standardized
        super().__init__({**columns, **dict(zip(self.feature_names, features.T, strict=True))})

    def get_weighted_features(self) -> FloatArray:
        """Standardize the invariants over the table's rows and weight them, for clustering, PCA or UMAP.

        Returns
        -------
        numpy.ndarray of shape (n, features)
            Rows whose Euclidean distances give each block of features its share.
        """
        if not len(self.features):
            return self.features.copy()
        weighted: FloatArray = self.features - self.features.mean(axis=0, dtype=np.float64).astype(np.float32)
        if self._is_standardized:
            weighted /= np.maximum(weighted.std(axis=0), _MIN_STANDARD_DEVIATION)
        weighted *= self.feature_weights
        return weighted


def _build_frame_columns(inputs: RegionInputs, regions: RegionStatistics) -> dict[str, Array]:
    header = inputs.header
    axes = {"z": 0, "y": 1, "x": 2} if inputs.is_3d else {"y": 1, "x": 2}
    starts, stops = regions.boxes.transpose(1, 2, 0)
    columns: dict[str, Array] = {
        **{name + "_{unit}": regions.centroids[:, axis] * header.spacing[axis] for name, axis in axes.items()},
        **{f"bbox_{name}_start": starts[axis] for name, axis in axes.items()},
        **{f"bbox_{name}_stop": stops[axis] for name, axis in axes.items()},
        "voxel_count": regions.voxel_counts,
        **regions.measure_shapes(header.spacing, inputs.is_3d),
        "touches_border": np.any([(starts[i] == 0) | (stops[i] == header.shape[i]) for i in axes.values()], axis=0),
    }
    if intensities := regions.intensities:
        sample_counts = regions.voxel_counts * (1 if inputs.is_3d else header.shape[0])
        sums = intensities.mean * sample_counts[:, None]
        if inputs.image.source.dtype.kind != "f":
            sums = sums.round()
        for channel in range(len(header.data)):
            columns |= {
                f"ch{channel}_intensity_mean": intensities.mean[:, channel],
                f"ch{channel}_intensity_std": np.sqrt(intensities.variance[:, channel]),
                f"ch{channel}_intensity_min": intensities.minimum[:, channel],
                f"ch{channel}_intensity_max": intensities.maximum[:, channel],
                f"ch{channel}_intensity_sum": sums[:, channel],
            }
    return {name.format(unit=header.unit): values for name, values in columns.items()}


def build_region_columns(inputs: RegionInputs, frames: Sequence[RegionStatistics]) -> dict[str, Array]:
    """Return all columns but the invariants."""
    # Without a common dtype, NumPy would concatenate int64 and uint64 labels as floats.
    label_dtype = np.uint64 if any(regions.labels.dtype == np.uint64 for regions in frames) else np.int64
    columns: dict[str, Array] = {"label": np.concatenate([regions.labels.astype(label_dtype) for regions in frames])}
    if inputs.is_time_lapse:
        columns["frame"] = np.repeat(inputs.time_indices, [len(regions.labels) for regions in frames])
    frame_columns = [_build_frame_columns(inputs, regions) for regions in frames]
    return columns | {name: np.concatenate([frame[name] for frame in frame_columns]) for name in frame_columns[0]}
