"""The morphology of the simulated pollen taxa."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Morphology:
    """A simplified pollen type. Lengths are in micrometres."""

    radius: float
    wall_thickness: float
    pore_count: int = 0
    pore_bulge: float = 0.0
    """How far the outline bulges at the pores, as a fraction of the radius."""
    elongation: float = 1.04
    """The ratio of the long axis to the short one."""
    spine_count: int = 0
    granule_size: float = 0.6
    """The Gaussian sigma of the interior's texture."""
    texture_contrast: float = 0.05


TAXA = {
    "Alnus": Morphology(radius=11.5, wall_thickness=1.1, pore_count=5, pore_bulge=0.035),
    "Ambrosia": Morphology(radius=9.5, wall_thickness=1.6, spine_count=18, granule_size=0.9, texture_contrast=0.08),
    "Apiaceae": Morphology(radius=11.0, wall_thickness=1.3, pore_count=2, elongation=1.8),
    "Artemisia": Morphology(radius=10.0, wall_thickness=2.8, pore_count=3, granule_size=0.4),
    "Betula": Morphology(radius=11.0, wall_thickness=1.0, pore_count=3, pore_bulge=0.04),
    "Corylus": Morphology(radius=12.5, wall_thickness=1.2, pore_count=3, pore_bulge=0.11, granule_size=0.8),
    "Poaceae": Morphology(
        radius=17.0, wall_thickness=1.0, pore_count=1, elongation=1.12, granule_size=0.5, texture_contrast=0.11
    ),
    "Urtica": Morphology(radius=7.0, wall_thickness=0.7, texture_contrast=0.03),
}
DUST = "dust"
CLASS_NAMES = (*TAXA, DUST)

# Each grain multiplies its taxon's value by a uniform factor from these ranges.
RADIUS_FACTOR_RANGE = (0.9, 1.1)
WALL_FACTOR_RANGE = (0.85, 1.15)
