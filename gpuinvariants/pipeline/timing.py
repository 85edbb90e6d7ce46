"""The time spent in each stage."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class StageTimer:
    """Sums seconds by stage. A GPU runs asynchronously, so its time appears in the stages that synchronize with it."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def add_seconds(self, seconds: Mapping[str, float]) -> None:
        for stage, duration in seconds.items():
            self.seconds[stage] = self.seconds.get(stage, 0.0) + duration

    @contextmanager
    def time_stage(self, stage: str) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self.add_seconds({stage: time.perf_counter() - start_time})
