"""The report of one sample."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from gpuinvariants.aerobiology.hirst import REQUIRED_EXAMINED_SHARE
from gpuinvariants.particles import Particles
from gpuinvariants.report.field_overview import FieldOverview
from gpuinvariants.report.pages import render_template
from gpuinvariants.report.thumbnails import Thumbnail, render_thumbnail
from gpuinvariants.volume import Volume

_MAX_THUMBNAILS_PER_LABEL = 40
_RENDER_THREADS = 2


class _OverviewEntry(NamedTuple):
    stack: str
    overview: FieldOverview
    particles: list[tuple[object, ...]]
    """Each particle's outline, caption position, id and label."""


class _GalleryEntry(NamedTuple):
    stack: str
    particle_id: int
    diameter: float
    thumbnail: Future[Thumbnail]


class SampleReport:
    """Collects a bounded number of pictures as the stacks arrive, and renders the page from the sample's outcome."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._overviews: list[_OverviewEntry] = []
        self._galleries: dict[str, list[_GalleryEntry]] = defaultdict(list)
        self._counted_ids: set[int] = set()
        # Rendering on the caller's thread would delay the stacks that wait to be written.
        self._render_pool = ThreadPoolExecutor(_RENDER_THREADS)

    def add_overview(
        self, stack: str, overview: FieldOverview, particle_ids: Sequence[int], labels: Sequence[str]
    ) -> None:
        particles = zip(overview.outlines, overview.captions, particle_ids, labels, strict=True)
        self._overviews.append(_OverviewEntry(stack, overview, list(particles)))

    def needs_thumbnail(self, label: str) -> bool:
        """Whether the gallery of `label` is below its limit."""
        return len(self._galleries[label]) < _MAX_THUMBNAILS_PER_LABEL

    def add_thumbnail(
        self, stack: str, particle_id: int, label: str, load_volume: Callable[[], Volume], particle: Particles
    ) -> None:
        """Render in another thread, which also calls `load_volume`."""
        entry = _GalleryEntry(
            stack=stack,
            particle_id=particle_id,
            diameter=2 * float(particle.radius[0]),
            thumbnail=self._render_pool.submit(lambda: render_thumbnail(load_volume(), particle)),
        )
        self._galleries[label].append(entry)

    def set_counted_ids(self, particle_ids: Iterable[int]) -> None:
        """Any other particle gets a dashed outline."""
        self._counted_ids = set(particle_ids)

    def render_page(self, run: Mapping[str, object], concentrations: Sequence[Mapping[str, object]]) -> bytes:
        """Render the contents of run.json and concentrations.csv with the pictures. This ends the collection."""
        self._render_pool.shutdown()
        return render_template(
            "sample.html",
            title=self._title,
            run=run,
            required_share=REQUIRED_EXAMINED_SHARE,
            rows=concentrations,
            overviews=self._overviews,
            galleries=self._galleries,
            counted_ids=self._counted_ids,
        )
