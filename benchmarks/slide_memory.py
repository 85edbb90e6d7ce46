"""The peak memory of `analyze` on a whole slide: python -m benchmarks.slide_memory [--side PIXELS | --small].

The slide is a tiled TIFF in which every tile is stored and holds one grain, so the expected count is known.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import zlib
from itertools import repeat
from pathlib import Path

import numpy as np
import tifffile

TILE_SIDE = 1024
GRAIN_RADIUS = 50  # pixels


def write_slide(path: Path, tiles_per_side: int) -> None:
    rows, columns = np.ogrid[:TILE_SIDE, :TILE_SIDE]
    is_grain = np.hypot(rows - TILE_SIDE / 2, columns - TILE_SIDE / 2) < GRAIN_RADIUS
    encoded_tile = zlib.compress(np.where(is_grain, 90, 200).astype(np.uint8).tobytes())
    tifffile.imwrite(
        path,
        repeat(encoded_tile, tiles_per_side**2),
        shape=(tiles_per_side * TILE_SIDE,) * 2,
        dtype=np.uint8,
        tile=(TILE_SIDE, TILE_SIDE),
        compression="zlib",
        resolution=(4e4, 4e4),
        resolutionunit="centimeter",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=100_000, help="the slide's height and width in pixels")
    parser.add_argument("--small", dest="side", action="store_const", const=3000)
    tiles_per_side = -(-parser.parse_args().side // TILE_SIDE)
    with tempfile.TemporaryDirectory() as directory:
        slide = Path(directory) / "slide.tif"
        result = Path(directory) / "result"
        write_slide(slide, tiles_per_side)
        options = ["--radius", "10,16", "--backend", "cpu", "--threads", "1"]
        subprocess.run([sys.executable, "-m", "gpuinvariants", "analyze", slide, "--out", result, *options], check=True)
        particle_count = len((result / "particles.csv").read_text().splitlines()) - 1
    if particle_count != tiles_per_side**2:
        raise SystemExit(f"Found {particle_count} particles, expected {tiles_per_side**2}.")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    figures = {
        "gigapixels": round((tiles_per_side * TILE_SIDE) ** 2 / 1e9, 3),
        "particles": particle_count,
        "peak_resident_mb": round(usage.ru_maxrss * 1024 / 1e6),  # Linux reports KiB
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
