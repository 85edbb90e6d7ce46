"""Exemplar selection by lazy greedy maximization of five terms (Kong et al., section 2)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from gpuinvariants.backend import get_backend, to_host
from gpuinvariants.errors import InputError
from gpuinvariants.saco.similarity import SimilarityGraph
from gpuinvariants.types import Array, BoolArray, FloatArray, IntArray

_MAX_SITES_PER_SIDE = 24
"""More distinct positions than its square are rounded to a grid of this size."""
_PROXIMITY_BANDWIDTH = 0.05
"""As a fraction of the mean squared distance between sites."""
_INITIAL_COVERAGE_BATCH_SIZES = {"cpu": 48, "cuda": 4096}
# Cluster gains are updated in the same batches on both backends, so that both select the same exemplars.
_CLUSTER_BATCH_EDGES = 2**16
_MAX_CLUSTER_BATCH_SIZE = 64


@dataclass(frozen=True)
class Objective:
    """The weights of the terms that `select_exemplars` adds to facility location (Kong et al., eq. 1).

    The last three are multiplied by the number of candidates.

    Parameters
    ----------
    spread : float, default 0.5
        Rewards exemplars that cover all positions (eq. 2).
    purity : float, default 1.0
        Rewards exemplars that represent candidates of one class (eq. 3).
    balance : float, default 0.01
        Rewards equal numbers of exemplars from all classes (eq. 4).
    compactness : float, default 0.05
        Rewards exemplars that represent equal numbers of candidates (eq. 5).

    Examples
    --------
    >>> gi.saco.Objective(purity=0, compactness=0)  # only the submodular terms
    Objective(spread=0.5, purity=0, balance=0.01, compactness=0)
    """

    spread: float = 0.5
    purity: float = 1.0
    balance: float = 0.01
    compactness: float = 0.05


class _Clusters:
    """The assignment of candidates to their most similar exemplars, which determines purity and compactness."""

    def __init__(self, class_indices: IntArray, exemplar_count: int, objective: Objective) -> None:
        self._class_indices = class_indices
        self._objective = objective
        self._unassigned = exemplar_count
        """The index of an extra cluster with the candidates that no exemplar represents."""
        self._assignments = np.full(len(class_indices), self._unassigned)
        self._class_counts = np.zeros((exemplar_count + 1, int(class_indices.max()) + 1), np.int64)
        self._class_counts[self._unassigned] = np.bincount(class_indices)
        self.coverage = np.zeros(len(class_indices), np.float32)
        """Each candidate's similarity to its exemplar."""

    def _compute_scores(self, class_counts: IntArray) -> FloatArray:
        """Return the terms of eq. 3 and 5 for clusters with these (clusters, classes) counts."""
        candidate_count = len(self._class_indices)
        entropy = candidate_count * entr(class_counts.sum(axis=1) / candidate_count)
        scores: FloatArray = self._objective.purity * class_counts.max(axis=1) + self._objective.compactness * entropy
        return scores

    def _count_classes(self, groups: IntArray, candidates: IntArray, group_count: int) -> IntArray:
        class_count = self._class_counts.shape[1]
        bins = groups * class_count + self._class_indices[candidates]
        return np.bincount(bins, minlength=group_count * class_count).reshape(-1, class_count)

    def compute_gains(self, similarity: FloatArray, neighbours: IntArray) -> FloatArray:
        """Return the change in score if each of these rows of the similarity matrix became an exemplar."""
        cluster_count = len(self._class_counts)
        rows, columns = np.nonzero(similarity > self.coverage[neighbours])
        reassigned = np.broadcast_to(neighbours, similarity.shape)[rows, columns]

        # One transfer is all the candidates that one row would take from one existing cluster.
        transfers, transfer_indices = np.unique(
            rows * cluster_count + self._assignments[reassigned], return_inverse=True
        )
        transfer_rows, source_clusters = np.divmod(transfers, cluster_count)
        source_counts = self._class_counts[source_clusters]
        remaining_counts = source_counts - self._count_classes(transfer_indices, reassigned, len(transfers))
        losses = self._compute_scores(source_counts) - self._compute_scores(remaining_counts)
        losses = losses * (source_clusters != self._unassigned)

        new_scores = self._compute_scores(self._count_classes(rows, reassigned, len(similarity)))
        gains: FloatArray = new_scores - np.bincount(transfer_rows, losses, len(similarity))
        return gains

    def add_cluster(self, cluster_index: int, similarity: FloatArray, neighbours: IntArray) -> None:
        is_more_similar = similarity > self.coverage[neighbours]
        reassigned = neighbours[is_more_similar]
        classes = self._class_indices[reassigned]
        np.subtract.at(self._class_counts, (self._assignments[reassigned], classes), 1)
        self._class_counts[cluster_index] = np.bincount(classes, minlength=self._class_counts.shape[1])
        self.coverage[reassigned] = similarity[is_more_similar]
        self._assignments[reassigned] = cluster_index


def _compute_site_proximity(positions: FloatArray) -> tuple[IntArray, FloatArray]:
    """Group the candidates by position, into sites.

    Returns each candidate's site, and L of eq. 2 between sites, times the number of candidates at the second site.
    """
    sites, site_indices = np.unique(positions, axis=0, return_inverse=True)
    if len(sites) > _MAX_SITES_PER_SIDE**2:
        spacing = np.ptp(sites, axis=0).max() / (_MAX_SITES_PER_SIDE - 1)
        rounded_positions = np.rint((positions - sites.min(axis=0)) / spacing) * spacing
        sites, site_indices = np.unique(rounded_positions, axis=0, return_inverse=True)
    squared_distances = ((sites[:, None] - sites) ** 2).sum(axis=2)
    bandwidth = _PROXIMITY_BANDWIDTH * squared_distances.mean() or 1
    return site_indices, np.exp(-squared_distances / bandwidth) * np.bincount(site_indices)


def _select_top_rows(gains: FloatArray, is_eligible: BoolArray, count: int) -> IntArray:
    rows = np.flatnonzero(is_eligible)
    return rows if len(rows) <= count else rows[np.argpartition(-gains[rows], count)[:count]]


class _GreedySelector:
    """Selects one exemplar per step, and recomputes a candidate's costly gains only when it ranks near the top."""

    def __init__(
        self,
        similarity: FloatArray,
        neighbours: IntArray | None,
        *,
        exemplar_count: int,
        labels: Array | None,
        positions: FloatArray | None,
        objective: Objective,
        lazy: bool,
    ) -> None:
        candidate_count = len(similarity)
        self.exemplar_rows: list[int] = []
        self._backend = get_backend(similarity)
        self._similarity = similarity.astype(np.float32, copy=False)
        self._neighbours = neighbours
        self._objective = objective
        self._lazy = lazy

        self._class_indices: IntArray = np.zeros(candidate_count, int)
        self._balance_weight = 0.0
        if labels is not None:
            _, self._class_indices = np.unique(to_host(labels)[0], return_inverse=True)
            self._balance_weight = objective.balance * candidate_count
        self._exemplars_per_class = np.zeros(int(self._class_indices.max()) + 1)
        self._clusters = _Clusters(self._class_indices, exemplar_count, objective)
        self._has_cluster_terms = labels is not None and bool(objective.purity or objective.compactness)

        self._site_indices: IntArray = np.zeros(candidate_count, int)
        self._site_proximity: FloatArray = np.zeros((1, 1))
        if positions is not None:
            self._site_indices, self._site_proximity = _compute_site_proximity(to_host(positions)[0])
        self._site_coverage = np.zeros(len(self._site_proximity))

        # A stale gain of facility location is an upper bound. A stale cluster gain is only the last computed value.
        self._coverage_gains = np.full(candidate_count, np.inf)
        self._cluster_gains = np.zeros(candidate_count)

    def _download_rows(self, rows: IntArray) -> tuple[FloatArray, IntArray]:
        """Return these rows' similarities and their column indices."""
        device_rows = self._backend.transfer_array(rows)
        if self._neighbours is None:
            return to_host(self._similarity[device_rows])[0], np.arange(len(self._similarity))[None]
        similarity, neighbours = to_host(self._similarity[device_rows], self._neighbours[device_rows])
        return similarity, neighbours

    def _compute_exact_gains(self) -> FloatArray:
        """Return the gains of spread (eq. 2) and balance (eq. 4), which are cheap to compute for all candidates."""
        site_gains = np.maximum(self._site_proximity - self._site_coverage, 0).sum(axis=1)
        class_gains = self._balance_weight * np.log((self._exemplars_per_class + 2) / (self._exemplars_per_class + 1))
        gains: FloatArray = self._objective.spread * site_gains[self._site_indices] + class_gains[self._class_indices]
        gains[self.exemplar_rows] = -np.inf
        return gains

    def _update_coverage_gains(self, rows: IntArray, device_coverage: FloatArray) -> None:
        backend = self._backend
        neighbours = backend.xp.empty((0, 0), np.int32) if self._neighbours is None else self._neighbours
        device_rows = backend.transfer_array(rows.astype(np.int32))
        (gains,) = to_host(
            backend.ops.compute_coverage_gains(self._similarity, neighbours, device_coverage, device_rows)
        )
        if not np.isfinite(gains).all():
            raise InputError("similarity must be finite, but it contains NaN or infinity.")
        self._coverage_gains[rows] = gains

    def _find_best_candidate(self) -> int:
        candidate_count, edges_per_row = self._similarity.shape
        exact_gains = self._compute_exact_gains()
        device_coverage = self._backend.transfer_array(self._clusters.coverage.copy())

        is_coverage_stale = np.ones(candidate_count, bool)
        is_coverage_stale[self.exemplar_rows] = False
        is_cluster_stale = is_coverage_stale & self._has_cluster_terms
        cluster_batch_size = max(min(_CLUSTER_BATCH_EDGES // edges_per_row, _MAX_CLUSTER_BATCH_SIZE), 1)
        coverage_batch_size = candidate_count
        if self._lazy and self.exemplar_rows:
            coverage_batch_size = _INITIAL_COVERAGE_BATCH_SIZES[self._backend.name]

        while True:
            gains = self._coverage_gains + self._cluster_gains + exact_gains
            best_row = int(gains.argmax())
            required_rows = best_row if self._lazy else slice(None)
            if not (is_coverage_stale[required_rows] | is_cluster_stale[required_rows]).any():
                return best_row

            if self._has_cluster_terms and not is_coverage_stale[best_row]:
                rows = _select_top_rows(gains, is_cluster_stale, cluster_batch_size)
                if not is_coverage_stale[rows].any():
                    self._cluster_gains[rows] = self._clusters.compute_gains(*self._download_rows(rows))
                    is_cluster_stale[rows] = False
                    continue

            rows = _select_top_rows(gains, is_coverage_stale, coverage_batch_size)
            self._update_coverage_gains(rows, device_coverage)
            is_coverage_stale[rows] = False
            coverage_batch_size = min(2 * coverage_batch_size, candidate_count)

    def add_exemplar(self) -> None:
        row = self._find_best_candidate()
        similarity, neighbours = self._download_rows(np.array([row]))
        self._clusters.add_cluster(len(self.exemplar_rows), similarity[0], neighbours[0])
        self._site_coverage = np.maximum(self._site_coverage, self._site_proximity[self._site_indices[row]])
        self._exemplars_per_class[self._class_indices[row]] += 1
        self._coverage_gains[row] = 0
        self.exemplar_rows.append(row)


def select_exemplars(
    similarity: FloatArray | SimilarityGraph,
    count: int,
    labels: Array | None = None,
    positions: FloatArray | None = None,
    objective: Objective = Objective(),
    *,
    lazy: bool = True,
) -> IntArray:
    """Select the candidates that best represent all others, by greedy maximization of Kong et al.'s eq. 6.

    Parameters
    ----------
    similarity : SimilarityGraph or array of shape (n, n)
        Values from 0 to about 1, on either backend.
    count : int
        The number of exemplars, from 1 to n.
    labels : array of shape (n,), optional
        Each candidate's class. Without it, purity, balance and compactness are omitted.
    positions : array of shape (n, 2), optional
        Each candidate's (y, x). Without it, spread is omitted.
    objective : Objective, optional
        The weights of those terms.
    lazy : bool, default True
        Recompute only the leading candidates' gains in each step. False is the plain greedy algorithm.

    Returns
    -------
    numpy.ndarray of shape (count,)
        The exemplars' rows, in the order of selection.

    Examples
    --------
    >>> points = np.array([[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]])
    >>> similarity = np.exp(-abs(points - points.T))
    >>> sorted(gi.saco.select_exemplars(similarity, count=2).tolist())
    [1, 4]
    """
    if isinstance(similarity, SimilarityGraph):
        values = similarity.similarity
        neighbours = similarity.neighbours
    else:
        values = similarity
        neighbours = None
    candidate_count = len(values)
    if neighbours is None and values.shape != (candidate_count, candidate_count):
        raise InputError(f"similarity must be a SimilarityGraph or a square matrix, not of shape {values.shape}.")
    if not 0 < count <= candidate_count:
        raise InputError(f"count must be from 1 to {candidate_count}, the number of candidates, not {count}.")
    for name, array in (("labels", labels), ("positions", positions)):
        if array is not None and len(array) != candidate_count:
            raise InputError(f"{name} must have {candidate_count} rows, one per candidate, not {len(array)}.")

    selector = _GreedySelector(
        values, neighbours, exemplar_count=count, labels=labels, positions=positions, objective=objective, lazy=lazy
    )
    for _ in range(count):
        selector.add_exemplar()
    return np.array(selector.exemplar_rows)
