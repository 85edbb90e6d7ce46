"""Classifiers, models and their files."""

from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import gpuinvariants as gi
from benchmarks.cases.case import OUTPUT_PATH, Arguments, Case, describe_size, is_finite_of_length
from benchmarks.references import CALL_BASELINE, Peer, list_files, make_read_baseline, make_write_baseline

MIN_ACCURACY = 0.8
CLASS_COUNT = 6


@dataclass(frozen=True)
class Radius(gi.Descriptor):
    def describe(self, volume, particles):
        return particles.radius[:, None]


def make_dataset(inputs):
    """Return the features and labels of a training set, and then those of a test set."""
    row_count, feature_count = inputs.choose((60, 100), (400, 2000))
    classes = np.arange(row_count) % CLASS_COUNT
    class_means = inputs.rng.normal(size=(CLASS_COUNT, feature_count)) * 3 / feature_count**0.25
    training, test = (class_means[classes] + inputs.rng.normal(size=(2, row_count, feature_count))).astype(np.float32)
    return training, test, classes.astype(str)


def make_fit_case(inputs, make_arguments):
    """Both search three widths and three costs in five folds. Only the package also calibrates its rejection."""
    training, test, labels = make_dataset(inputs)

    def is_accurate(classifier):
        prediction = classifier.predict(test[:60])
        return np.mean(getattr(prediction, "best_label", prediction) == labels[:60]) > MIN_ACCURACY

    search = GridSearchCV(SVC(), {"C": [3, 10, 50], "gamma": np.array([0.05, 0.15, 0.5]) / training.var(axis=0).sum()})
    peer = Peer("scikit-learn `GridSearchCV` of `SVC`", lambda: search.fit(training, labels))
    return Case(make_arguments(training, labels), is_accurate, peer, describe_size(training))


def make_prediction_case(inputs):
    training, test, labels = make_dataset(inputs)
    svm = SVC(C=10).fit(training, labels)
    return Case(
        Arguments(gi.fit_classifier(training, labels, settings=gi.Training(width=1, cost=10)), test),
        lambda actual: np.mean(actual == labels) > MIN_ACCURACY,
        Peer("scikit-learn `SVC`", lambda: svm.predict(test)),
        describe_size(test),
        select=lambda prediction: prediction.best_label,
    )


def make_grain_case(inputs, arguments, check):
    return Case(arguments, check, make_read_baseline(inputs.grains), f"{inputs.grain_count} small stacks")


def make_transformer_case(inputs):
    paths = [path for path in list_files(inputs.grains) if path.suffix == ".tif"]
    return make_grain_case(inputs, Arguments(gi.Invariants(mode="transmitted"), paths), is_finite_of_length(len(paths)))


def make_model_file_case(inputs, check, *arguments):
    path = inputs.pixel_model_file
    return Case(Arguments(path, *arguments), check, make_read_baseline(path))


def make_saving_case(inputs):
    path = inputs.pixel_model_file
    return Case(
        Arguments(gi.load_model(path), OUTPUT_PATH),
        lambda actual: gi.load_model(actual).classes == inputs.model.classes,
        make_write_baseline(inputs.root / "bytes", path.stat().st_size),
        describe_size(path),
    )


def make_registration_case(inputs):
    def is_registered(_):
        return np.array_equal(gi.describe(inputs.stack, inputs.particles, "radius")[:, 0], inputs.particles.radius)

    return Case(Arguments("radius", Radius), is_registered, CALL_BASELINE, "one class")


CASES = {
    "train": lambda inputs: make_grain_case(
        inputs, Arguments(inputs.grains, mode="transmitted"), lambda model: model.classes == inputs.model.classes
    ),
    "cross_validate": lambda inputs: make_grain_case(
        inputs, Arguments(inputs.grains, mode="transmitted", folds=3), lambda summary: summary["accuracy"] > 0.5
    ),
    "evaluate": lambda inputs: make_grain_case(
        inputs, Arguments(inputs.model, inputs.grains), lambda summary: summary["accuracy"] > MIN_ACCURACY
    ),
    "classify_files": lambda inputs: make_grain_case(
        inputs,
        Arguments(inputs.model, inputs.grains),
        lambda result: np.mean(result[0].best_label == [path.parent.name for path in result[1]]) > MIN_ACCURACY,
    ),
    "describe_files": lambda inputs: make_grain_case(
        inputs,
        Arguments(inputs.grains, mode="transmitted"),
        lambda result: is_finite_of_length(inputs.grain_count)(result[0]),
    ),
    "explain": lambda inputs: Case(
        Arguments(inputs.saco_model_file, OUTPUT_PATH, inputs.birch_grains),
        lambda explanations: sum(item.parts[0] > 0 for item in explanations) == inputs.grains_per_taxon,
        make_read_baseline(inputs.saco_model_file, inputs.birch_grains),
        f"{inputs.grains_per_taxon} small stacks",
    ),
    "Invariants.fit_transform": make_transformer_case,
    "fit_classifier": lambda inputs: make_fit_case(inputs, Arguments),
    "GrainClassifier.fit": lambda inputs: make_fit_case(inputs, lambda *data: Arguments(gi.GrainClassifier(), *data)),
    "Classifier.predict": make_prediction_case,
    "load_model": lambda inputs: make_model_file_case(inputs, lambda model: model.classes == inputs.model.classes),
    "model_info": lambda inputs: make_model_file_case(inputs, lambda info: info["unit"] == "px"),
    "calibrate_model": lambda inputs: make_model_file_case(inputs, lambda model: not model.in_pixels, 0.3225),
    "save_model": make_saving_case,
    "register_descriptor": make_registration_case,
}
