"""The accuracy of the defaults without annotated fields: `python -m benchmarks.defaults_table DATA_DIRECTORY`"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import gpuinvariants as gi
from gpuinvariants.classify.folds import assign_grouped_folds
from tests.pasted_grains import count_grains_found_once

CROP_MARGIN = 0.15  # of the box's longer side
IGNORED_CLASS = "misc"
SHUFFLE_COUNT = 3


def write_crops(split: Path, directory: Path) -> None:
    """Cut the boxes that lie inside their image into class directories, with a subdirectory for each field."""
    coco = json.loads((split / "annotations.json").read_text())
    class_names = {category["id"]: category["name"] for category in coco["categories"]}
    for entry in coco["images"]:
        image = Image.open(split / "images" / entry["file_name"])
        field_name = "_".join(entry["file_name"].split("_")[:3])
        for box in (box for box in coco["annotations"] if box["image_id"] == entry["id"]):
            corner, size = np.reshape(box["bbox"], (2, 2))
            class_name = class_names[box["category_id"]]
            if class_name == IGNORED_CLASS or corner.min() < 2 or (corner + size + 2 > image.size).any():
                continue
            margin = CROP_MARGIN * size.max()
            bounds = np.rint(np.clip([corner - margin, corner + size + margin], 0, image.size))
            path = directory / class_name / field_name / f"{box['id']}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            image.crop(tuple(bounds.ravel())).save(path, compress_level=1)


def write_site(split: Path, site: str, directory: Path) -> None:
    """Link the images of one site, and copy their annotations."""
    coco = json.loads((split / "annotations.json").read_text())
    coco["images"] = [entry for entry in coco["images"] if entry["file_name"].startswith(site)]
    image_ids = {entry["id"] for entry in coco["images"]}
    coco["annotations"] = [box for box in coco["annotations"] if box["image_id"] in image_ids]
    (directory / "images").mkdir(parents=True)
    (directory / "annotations.json").write_text(json.dumps(coco))
    for entry in coco["images"]:
        (directory / "images" / entry["file_name"]).symlink_to(split.absolute() / "images" / entry["file_name"])


def measure_dirty_slides(data: Path) -> str:
    with TemporaryDirectory() as directory:
        write_crops(data / "annotated/ntnu/train", Path(directory, "crops"))
        write_site(data / "annotated/ntnu/test", "oslo", Path(directory, "oslo"))
        model = gi.train(Path(directory, "crops"), mode="transmitted")
        scores = gi.evaluate(model, Path(directory, "oslo"), pixels=True)["detection"]
    return f"Precision {scores['precision']:.3f} at a recall of {scores['recall']:.3f}, of {scores['annotated']} grains"


def measure_unseen_taxa(data: Path) -> str:
    """Leave out each quarter of the taxa, together with a quarter of the other taxa's grains."""
    features, paths, _ = gi.describe_files(data / "crops/polen23e", mode="transmitted")
    labels = np.array([path.parent.name for path in paths])
    blocks = gi.Misp(layers=False).blocks(features.shape[1])
    folds = assign_grouped_folds(labels, None, 4)
    rng = np.random.default_rng(2027)
    fractions = []
    for _ in range(SHUFFLE_COUNT):
        taxa = rng.permutation(np.unique(labels))
        for quarter in range(4):
            is_unseen = np.isin(labels, taxa[quarter::4])
            is_training = ~is_unseen & (folds != quarter)
            classifier = gi.fit_classifier(features[is_training], labels[is_training], blocks=blocks)
            is_named = classifier.predict(features).label != "unknown"
            fractions.append((is_named[is_unseen].mean(), is_named[~is_unseen & ~is_training].mean()))
    named, accepted = 100 * np.transpose(fractions)
    return (
        f"{named.mean():.1f} % of their grains named ({named.min():.0f} to {named.max():.0f} % by split), and "
        f"{accepted.mean():.1f} % of the known ones accepted ({accepted.min():.0f} to {accepted.max():.0f} %)"
    )


def measure_pasted_grains(data: Path) -> str:
    paths = sorted((data / "crops/polen23e").glob("*/*"))
    return f"{count_grains_found_once(paths)} of {len(paths)} found exactly once"


MEASUREMENTS = {
    "A model of `ntnu`'s training crops, on the `oslo` test images": measure_dirty_slides,
    "`polen23e`, with a quarter of the taxa left out of training": measure_unseen_taxa,
    "`polen23e` grains pasted on a plain field, without a model": measure_pasted_grains,
}

if __name__ == "__main__":
    print("| Test | Result |\n|---|---|")
    for title, measure in MEASUREMENTS.items():
        print(f"| {title} | {measure(Path(sys.argv[1]))} |", flush=True)
