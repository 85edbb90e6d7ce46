"""The corrections that precede detection."""

from gpuinvariants.correct.background import remove_background
from gpuinvariants.io.images import Window
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.volume import Volume


def correct_window(
    volume: Volume, window: Window, analysis: Analysis, max_radius: float, *, allow_deferred: bool = True
) -> Volume:
    """Correct `volume`, which is `window` of a field.

    With `allow_deferred`, the flat field is left to `sampling` unless a later step reads the pixels directly.
    """
    if analysis.flat_field:
        flat_field = analysis.flat_field.crop_region(*window[1:])
        can_defer = allow_deferred and not analysis.background and analysis.resolved_mode == "transmitted"
        volume = flat_field.apply_deferred(volume) if can_defer else flat_field.apply(volume)
    if analysis.background:
        volume = remove_background(volume, max_radius, analysis.resolved_mode)
    return volume
