"""The table in docs/regions.md: the time for a nucleus and the accuracy on red cells, beside two other libraries.

    uv venv --python 3.11 build/peers && uv pip install --python build/peers sphericaltexture aicsshparam
    python -m benchmarks.nucleus_table DATA_DIRECTORY/volumes build/peers/bin/python

Every library gets the same cropped objects, on one thread, in one call each unless the row says otherwise.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut, RepeatedStratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import gpuinvariants as gi
from benchmarks import nucleus_peers

EMBRYO_VOXEL_SIZE = (2.18, 1, 1)
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


def crop_object(image, mask):
    (box,) = ndimage.find_objects(mask.astype(np.uint8))
    return image[box], mask[box]


def load_objects(directory):
    """Return the embryo's nuclei and then the red cells, as (image, mask, voxel_size), and the cells' classes."""
    embryo = tifffile.imread(directory / "embryo/raw.tif")
    labels, nucleus_count = ndimage.label(tifffile.imread(directory / "embryo/nuclei.tif"))
    objects = [(*crop_object(embryo, labels == label + 1), EMBRYO_VOXEL_SIZE) for label in range(nucleus_count)]
    paths = sorted(directory.glob("red-cells/*/*.tif"))
    objects += [(*crop_object(image, image > 127), (1, 1, 1)) for image in map(tifffile.imread, paths)]
    return objects, [path.parent.name for path in paths]


def time_label_image(objects):
    """Return the CPU seconds for each object when they lie side by side in one label image."""
    depth, height, _ = np.max([mask.shape for _, mask, _ in objects], axis=0)

    def pad(array):
        return np.pad(array, [(0, depth - array.shape[0]), (0, height - array.shape[1]), (0, 0)], "constant")

    image = np.concatenate([pad(image) for image, _, _ in objects], axis=2)
    labels = np.concatenate([pad(mask) * np.uint8(index + 1) for index, (_, mask, _) in enumerate(objects)], axis=2)
    seconds = []
    for _ in range(3):
        start = time.process_time()
        table = gi.measure_regions(labels, image, objects[0][2], backend="cpu", threads=1)
        seconds.append(time.process_time() - start)
        assert len(table.features) == len(objects)
    return np.median(seconds) / len(objects)


def score_features(features, classes, weights=1):
    """Return the accuracies of the nearest neighbour and of logistic regression, on standardized features."""
    scaling = (StandardScaler(), FunctionTransformer(lambda standardized: standardized * weights))
    nearest = make_pipeline(*scaling, KNeighborsClassifier(1))
    linear = make_pipeline(*scaling, LogisticRegression(max_iter=2000))
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=4, random_state=0)
    return [
        cross_val_score(classifier, features, classes, cv=splitter).mean()
        for classifier, splitter in ((nearest, LeaveOneOut()), (linear, folds))
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds embryo/ and red-cells/")
    parser.add_argument("peer_python", help="an interpreter with sphericaltexture and aicsshparam")
    parser.add_argument("--libraries", nargs="+", default=list(nucleus_peers.FACTORIES))
    arguments = parser.parse_args()
    objects, classes = load_objects(arguments.directory)
    nucleus_count = len(objects) - len(classes)

    print("| Library | Features | A nucleus | A red cell | Nearest neighbour | Logistic regression |")
    cells = [f"{1000 * time_label_image(group):.1f} ms" for group in (objects[:nucleus_count], objects[nucleus_count:])]
    print(f"| gpuinvariants, one label image | | {' | '.join(cells)} | | |", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, name) for name in ("objects.npz", "features.npz")]
        images, masks, voxel_sizes = zip(*objects, strict=True)
        arrays = {f"image{index}": image for index, image in enumerate(images)}
        arrays |= {f"mask{index}": mask for index, mask in enumerate(masks)}
        np.savez(paths[0], voxel_sizes=voxel_sizes, **arrays)
        for library in arguments.libraries:
            is_peer = library != "gpuinvariants"
            command = [arguments.peer_python if is_peer else sys.executable, nucleus_peers.__file__, library, *paths]
            subprocess.run(command, check=True, env=os.environ | dict.fromkeys(THREAD_VARIABLES, "1"))
            with np.load(paths[1]) as result:
                features = result["features"][nucleus_count:]
                timings = np.split(result["seconds"], [nucleus_count])
            if is_peer:  # powers span orders of magnitude, so a peer gets the best of three scalings
                variants = [features, np.sqrt(features), np.log(features + 1e-12)]
                rows = {library: np.max([score_features(variant, classes) for variant in variants], axis=0)}
            else:
                weights = gi.Misp3D().get_feature_weights(features.shape[1])
                rows = {
                    library: score_features(features, classes, weights),
                    "without its weights": score_features(features, classes),
                }
            for name, accuracies in rows.items():
                cells = [f"{1000 * np.median(seconds):.1f} ms" for seconds in timings]
                cells += [f"{100 * accuracy:.1f} %" for accuracy in accuracies]
                print(f"| {name} | {features.shape[1]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
