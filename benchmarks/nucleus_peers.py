"""Time one library's features of each object in an archive, in a Python that need not have this package.

`nucleus_table.py` runs this. Usage: python nucleus_peers.py LIBRARY OBJECTS.npz FEATURES.npz
"""

import sys
import time

import numpy as np

SHAPE_DEGREE = 16  # as in the Allen Institute's analyses


def create_spherical_texture():
    from sphericaltexture import SphericalTextureGenerator

    generator = SphericalTextureGenerator(output_types=["Condensed Spectrum"], projections=["Shape"])

    def describe_object(image, mask, voxel_size):
        """Use the shape's projection, because the red cells are shapes without texture."""
        (spectrum,) = generator.process_image(image, mask).values()
        return spectrum

    return describe_object


def create_aicsshparam():
    from aicsshparam import shparam

    def describe_object(image, mask, voxel_size):
        """Return the power in each degree, because the coefficients themselves change with a rotation."""
        (coefficients, _), _ = shparam.get_shcoeffs(mask.astype(np.uint8), SHAPE_DEGREE, alignment_2d=False)
        values = np.reshape(list(coefficients.values()), (2, SHAPE_DEGREE + 1, SHAPE_DEGREE + 1))
        return (values**2).sum(axis=(0, 2))

    return describe_object


def create_gpuinvariants():
    import gpuinvariants as gi

    def describe_object(image, mask, voxel_size):
        return gi.measure_regions(2 * mask.astype(np.uint8), image, voxel_size, backend="cpu", threads=1).features[0]

    return describe_object


FACTORIES = {
    "gpuinvariants": create_gpuinvariants,
    "sphericaltexture": create_spherical_texture,
    "aicsshparam": create_aicsshparam,
}


def main(library, objects_path, features_path):
    describe_object = FACTORIES[library]()
    with np.load(objects_path) as archive:
        objects = [
            (archive[f"image{index}"], archive[f"mask{index}"], voxel_size)
            for index, voxel_size in enumerate(archive["voxel_sizes"])
        ]
    describe_object(*objects[0])  # imports, compilation and look-up tables are not timed
    features = []
    seconds = []
    for arguments in objects:
        start = time.process_time()
        features.append(describe_object(*arguments))
        seconds.append(time.process_time() - start)
    np.savez(features_path, features=features, seconds=seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
