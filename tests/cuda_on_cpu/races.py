"""Detects races between the branches of a graph, from the buffers that each operation reads and writes.

Each stream has a vector clock: for every stream, the count of its operations that are ordered before this one's next.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np


class GraphRaceError(RuntimeError):
    pass


class Access(NamedTuple):
    operation: str
    array: np.ndarray
    is_write: bool
    stream: object
    sequence_number: int


def get_allocation(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class RaceDetector:
    """The accesses of one graph capture."""

    def __init__(self):
        self._clocks = defaultdict(Counter)
        self._accesses_by_allocation = defaultdict(list)

    def record_event(self, stream):
        return self._clocks[stream].copy()

    def wait_for_event(self, stream, event):
        self._clocks[stream] |= event

    def add_operation(self, name, stream, reads, writes):
        clock = self._clocks[stream]
        clock[stream] += 1
        for arrays, is_write in ((reads, False), (writes, True)):
            for array in arrays:
                self._add_access(Access(name, array, is_write, stream, clock[stream]), clock)

    def _add_access(self, access, clock):
        earlier_accesses = self._accesses_by_allocation[id(get_allocation(access.array))]
        for earlier in earlier_accesses:
            is_concurrent = clock[earlier.stream] < earlier.sequence_number
            if (
                is_concurrent
                and (access.is_write or earlier.is_write)
                and np.shares_memory(access.array, earlier.array)
            ):
                raise GraphRaceError(
                    f"{access.operation} races with {earlier.operation} in another branch of the graph"
                )
        earlier_accesses.append(access)
