"""The HTML page of a SACO model's exemplars."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuinvariants.report.pages import render_template
from gpuinvariants.report.rendering import encode_data_url
from gpuinvariants.saco.descriptor import TILES_PER_SIDE, Saco, require_fitted
from gpuinvariants.types import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Explanation:
    """The classification of one grain, and the exemplars that contributed most to it. `explain` returns these."""

    name: str
    """The grain's file."""
    label: str
    best_label: str
    picture: FloatArray
    """(RGB, y, x): the aligned grain, with values from 0 to 1."""
    exemplars: IntArray
    """Indices into the model's exemplars, by decreasing contribution."""
    parts: FloatArray
    """Each exemplar's contribution to the decision value."""
    places: FloatArray
    """(exemplars, 2): the position (y, x) of each exemplar's largest code, from -1 to 1 across `picture`."""


def _encode_grain_image(image: FloatArray) -> str:
    return encode_data_url(np.clip(255 * image, 0, 255).astype(np.uint8).transpose(1, 2, 0))


def write_exemplar_report(path: Path, saco: Saco, classes: Sequence[str], explanations: Sequence[Explanation]) -> None:
    # The exemplars that were selected first are the most informative. They are drawn last, so that they lie on top.
    exemplars_by_class = {
        name: np.flatnonzero(saco.classes == class_index)[::-1].tolist() for class_index, name in enumerate(classes)
    }
    page = render_template(
        "exemplars.html",
        title="Exemplars",
        exemplars_by_class=exemplars_by_class,
        exemplar_classes=[classes[class_index] for class_index in require_fitted(saco.classes)],
        tile_urls=[encode_data_url(tile.transpose(1, 2, 0)) for tile in require_fitted(saco.tiles)],
        tile_positions=require_fitted(saco.positions).round(3).tolist(),
        tile_size=2 / TILES_PER_SIDE,
        grains=[(explanation, _encode_grain_image(explanation.picture)) for explanation in explanations],
    )
    path.write_bytes(page)
