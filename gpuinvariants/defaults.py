"""The defaults that both a Python parameter and its command-line option state. This module does not import NumPy."""

from typing import Final

DEFAULT_MIN_SCORE = 0.55
"""The score, of at most 1, that a detection must reach."""
DEFAULT_TILE_VOXELS = 2**27
"""A larger field is split into tiles of about this many voxels. A monitor stack has 101 million."""
DEFAULT_DECONVOLUTION_ITERATIONS = 20
DEFAULT_BLEACHING: Final = "uniform"

DEFAULT_FOLD_COUNT = 5
DEFAULT_EXEMPLAR_COUNT = 600
DEFAULT_NON_POLLEN_CLASSES = ("dust", "debris", "non-pollen")
NON_POLLEN_SPELLINGS = (*DEFAULT_NON_POLLEN_CLASSES, "non_pollen", "nonpollen")
# A model's radius range is that of its training grains, widened by these factors.
MIN_RADIUS_FACTOR = 0.75
MAX_RADIUS_FACTOR = 1.25
BACKGROUND_LABEL = "background"
"""The label of a detection that is no particle."""

DEFAULT_SETTLE_SECONDS = 5.0
DEFAULT_SAMPLE_TIMEOUT_SECONDS = 3600.0
DEFAULT_METRICS_ADDRESS = "127.0.0.1"
DEFAULT_SEASON_DIRECTORY = "season"
DEFAULT_FIRST_MONTH = 1

MONITOR_SHAPE = (70, 1040, 1392)
"""The (z, y, x) voxels of a simulated bright-field stack, as on the thesis's pollen monitor."""
CONFOCAL_SHAPE = (72, 384, 384)
"""The (z, y, x) voxels of a simulated confocal volume."""
DEFAULT_SIMULATED_STACK_COUNT = 4
DEFAULT_SIMULATION_SEED = 0
DEFAULT_MEAN_GRAIN_COUNT = 5
DEFAULT_MEAN_DUST_COUNT = 8
