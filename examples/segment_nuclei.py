"""Segment nuclei from a few labelled voxels, with voxel-wise invariants (thesis 10.5.4).

    python examples/segment_nuclei.py VOLUME.tif STROKES.tif OUT.tif --radius 9 --voxel-size 2.18 1 1

STROKES.tif has the volume's shape: 0 where nothing is painted, 1 on background and 2 on nuclei. Paint a few strokes
in napari or Fiji, run this, paint where the result is wrong, and run it again.
"""

import argparse

import numpy as np
import tifffile
from scipy import ndimage

import gpuinvariants as gi

NUCLEUS_LABEL = 2
MIN_RELATIVE_VOLUME = 0.5  # in radius³; smaller components are discarded as noise


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("volume", help="the 3D image")
    parser.add_argument("strokes", help="the sparse labels")
    parser.add_argument("out", help="the label image to write")
    parser.add_argument("--radius", type=float, required=True, help="the radius of a nucleus, in µm")
    parser.add_argument("--voxel-size", type=float, nargs=3, metavar=("Z", "Y", "X"), help="in µm; default: the file's")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    volume = gi.read(arguments.volume, voxel_size=arguments.voxel_size)
    model = gi.haar.train_voxels(volume, tifffile.imread(arguments.strokes), arguments.radius)
    (voxel_classes,) = gi.to_host(model.segment(volume))

    components, _ = ndimage.label(voxel_classes == NUCLEUS_LABEL)
    component_volumes = np.bincount(components.ravel()) * np.prod(volume.spacing)
    is_large = component_volumes > MIN_RELATIVE_VOLUME * arguments.radius**3
    nuclei, nucleus_count = ndimage.label(is_large[components] & (components > 0))
    tifffile.imwrite(arguments.out, nuclei)
    print(f"Wrote {nucleus_count} nuclei to {arguments.out}, a label image for --masks.")


if __name__ == "__main__":
    main()
