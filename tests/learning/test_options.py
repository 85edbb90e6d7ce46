"""Every keyword of the learning functions takes effect or raises."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import tifffile

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from gpuinvariants.io.labels import write_labels

VOXEL_SIZE = (1.0, 0.5, 0.5)
RADII = {"small": (9, 9.5, 10, 10.5), "large": (15, 15.5, 16, 16.5)}  # pixels


@dataclass(frozen=True)
class UnregisteredRadius(gi.Descriptor):
    def describe(self, volume, particles):
        return particles.radius[:, None]


def make_disc_mask(radius):
    return (np.hypot(*np.mgrid[-24:24, -24:24]) < radius).astype(np.uint8)


def make_disc_image(radius, seed=0):
    noise = np.random.default_rng(seed).integers(20, size=(48, 48), dtype=np.uint8)
    return 200 - 120 * make_disc_mask(radius) + noise


def stack_columns(table):
    return np.column_stack(list(table.values()))


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("discs")
    for label, radii in RADII.items():
        (directory / label).mkdir()
        for index, radius in enumerate(radii):
            write_tiff(directory / label / f"{index}.tif", gi.Volume(make_disc_image(radius, index), VOXEL_SIZE))
    return directory


@pytest.fixture(scope="module")
def disc_model(discs):
    return gi.train(discs, backend="cpu")


@pytest.fixture
def two_channel_volume():
    return gi.Volume(np.array([make_disc_image(12, seed) for seed in (0, 1)])[:, None], VOXEL_SIZE)


@pytest.mark.parametrize(
    ("function_name", "positional_count"),
    [
        ("train", 1),
        ("cross_validate", 1),
        ("describe_files", 1),
        ("evaluate", 2),
        ("explain", 2),
        ("classify_files", 2),
        ("describe_labels", 2),
    ],
)
def test_unknown_keyword_raises_type_error(function_name, positional_count):
    with pytest.raises(TypeError, match=f"{function_name}.*banana"):
        getattr(gi, function_name)(*[None] * positional_count, banana=1)


@pytest.mark.parametrize(
    ("options", "volume_fields"),
    [
        ({"voxel_size": (1, 0.2, 0.2)}, {"voxel_size": (1, 0.2, 0.2)}),
        ({"pixels": True}, {"in_pixels": True}),
        ({"channel": 1}, {"channel": 1}),
    ],
    ids=["voxel_size", "pixels", "channel"],
)
def test_describe_labels_applies_reading_options_to_a_volume(options, volume_fields, two_channel_volume):
    volume = replace(two_channel_volume, channel=0)
    mask = make_disc_mask(12)
    actual = stack_columns(gi.describe_labels(volume, mask, **options))
    expected = stack_columns(gi.describe_labels(replace(volume, **volume_fields), mask))
    np.testing.assert_array_equal(actual, expected)
    assert not np.allclose(actual, stack_columns(gi.describe_labels(volume, mask)))


@pytest.mark.parametrize("parameter", ["scene", "time"])
def test_describe_labels_rejects_file_options_for_a_volume(parameter, two_channel_volume):
    with pytest.raises(gi.InputError, match=f"{parameter}=0 .* Volume"):
        gi.describe_labels(two_channel_volume, make_disc_mask(12), **{parameter: 0})


def test_model_channel_is_the_default_for_volumes_and_files(disc_model, two_channel_volume, tmp_path):
    model = replace(disc_model, channel=1)
    mask = make_disc_mask(12)
    write_tiff(tmp_path / "image.tif", two_channel_volume)
    second_channel = gi.Volume(two_channel_volume.data[1], VOXEL_SIZE)
    expected = stack_columns(gi.describe_labels(second_channel, mask, model=model))
    for image in (two_channel_volume, tmp_path / "image.tif"):
        np.testing.assert_array_equal(stack_columns(gi.describe_labels(image, mask, model=model)), expected)


@pytest.fixture(params=["describe_files", "describe_labels"])
def describe_disc(request, discs):
    path = discs / "large" / "0.tif"
    if request.param == "describe_files":
        return lambda **options: gi.describe_files(path, **options)[0]
    return lambda **options: stack_columns(gi.describe_labels(path, make_disc_mask(15), **options))


def test_model_may_be_a_path_and_consistent_options_are_accepted(describe_disc, disc_model, tmp_path):
    path = tmp_path / "discs.model"
    gi.save_model(disc_model, path)
    expected = describe_disc(model=disc_model)
    np.testing.assert_array_equal(describe_disc(model=str(path), kind="misp", mode="transmitted"), expected)
    np.testing.assert_array_equal(describe_disc(model=path, kind=disc_model.descriptor), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "two-point"}, "kind .*'two-point' differs"),
        ({"kind": gi.ThesisMisp()}, "kind .*ThesisMisp.* differs"),
        ({"kind": gi.Misp()}, "kind .*Misp.* differs"),  # the model's descriptor lacks layers and colour
        ({"mode": "confocal"}, "mode transmitted, not confocal"),
        ({"mode": "Transmitted"}, "must be one of"),
    ],
)
def test_option_that_contradicts_the_model_raises(options, message, describe_disc, disc_model):
    with pytest.raises(gi.InputError, match=message):
        describe_disc(model=disc_model, **options)


def test_unregistered_descriptor_works_until_it_is_saved(discs, tmp_path):
    model = gi.train(discs, kind=UnregisteredRadius())
    summary = gi.evaluate(model, discs)
    assert summary["accuracy"] == 1
    assert summary["model"] is None
    assert gi.cross_validate(discs, kind=UnregisteredRadius(), folds=2)["accuracy"] == 1
    table = gi.describe_labels(discs / "large" / "0.tif", make_disc_mask(15), model=model)
    assert table["UnregisteredRadius-0"] == pytest.approx([15 * VOXEL_SIZE[2]], rel=0.05)

    with pytest.raises(gi.InputError, match="register_descriptor"):
        gi.save_model(model, tmp_path / "radius.model")
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def labelled_result(tmp_path_factory):
    directory = tmp_path_factory.mktemp("labelled")
    radii = [*RADII["small"], *RADII["large"]]
    image = np.hstack([make_disc_image(radius) for radius in radii])
    masks = np.hstack([label * make_disc_mask(radius) for label, radius in enumerate(radii, 1)])
    write_tiff(directory / "image.tif", gi.Volume(image, VOXEL_SIZE))
    tifffile.imwrite(directory / "masks.tif", masks)
    gi.analyze(directory / "image.tif", directory / "result", masks=directory / "masks.tif")
    write_labels(directory / "result", dict(enumerate(["small"] * 4 + ["large"] * 4)))
    return directory / "result"


@pytest.mark.parametrize(
    ("parameter", "value"),
    [("voxel_size", (1, 2, 2)), ("pixels", True), ("scene", 1), ("time", 1), ("group_by", "^.")],
)
def test_option_without_effect_on_stored_particles_raises(parameter, value, labelled_result):
    with pytest.raises(gi.InputError, match=f"^{parameter} "):
        gi.train(labelled_result, **{parameter: value})


def test_voxel_size_that_matches_the_stored_particles_is_accepted(labelled_result):
    assert gi.train(labelled_result, voxel_size=VOXEL_SIZE).classes == ("large", "small")


def test_explain_rejects_reading_options_without_inputs(disc_model, tmp_path):
    model = replace(disc_model, descriptor=gi.Saco())
    with pytest.raises(gi.InputError, match="inputs, which is empty"):
        gi.explain(model, tmp_path / "page.html", channel=1)
