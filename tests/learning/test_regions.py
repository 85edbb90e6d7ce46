"""`measure_regions`, and the same columns from `features --masks`."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import gpuinvariants as gi
from gpuinvariants.pipeline import cutouts, region_inputs

da = pytest.importorskip("dask.array")
measure = pytest.importorskip("skimage.measure")
pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")
zarr = pytest.importorskip("zarr")

SHAPE = (12, 30, 36)
VOXEL_SIZE = (2.0, 0.7, 0.5)


@pytest.fixture(scope="module")
def labels():
    """Irregular objects with gaps between their labels. Some touch each other, and some the border."""
    noise = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=SHAPE), 1.5)
    seeds = np.zeros(SHAPE, np.uint16)
    seeds[(2, 6, 6, 9), (5, 14, 20, 25), (6, 18, 22, 5)] = (3, 40, 41, 900)
    distances, nearest = ndimage.distance_transform_edt(seeds == 0, (1.5, 1, 1), return_indices=True)
    return np.where(distances < 5 + 8 * noise, seeds[*nearest], 0)


@pytest.fixture(scope="module")
def image(labels):
    """(channel, z, y, x)."""
    return np.random.default_rng(2).poisson(20 + 200 * (labels > 0), (2, *SHAPE)).astype(np.uint16)


@pytest.fixture(scope="module")
def table(labels, image):
    return gi.measure_regions(labels, image, VOXEL_SIZE, backend="cpu")


def assert_tables_equal(actual, expected):
    assert list(actual) == list(expected)
    np.testing.assert_allclose(list(actual.values()), list(expected.values()), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("window_voxels", [7, 500, 10**6])
@pytest.mark.parametrize("layers", [slice(None), 6], ids=["3d", "2d"])
def test_columns_agree_with_regionprops(layers, window_voxels, labels, image, monkeypatch):
    monkeypatch.setattr(region_inputs, "_WINDOW_VOXELS", window_voxels if layers == 6 else 10 * window_voxels)
    labels = labels[layers]
    image = np.moveaxis(image[:, layers], 0, -1) + 1e9  # a large offset must not cost the variance its digits
    axes = "zyx"[-labels.ndim :]
    spacing = VOXEL_SIZE[-labels.ndim :]
    names = {
        "label": "label",
        "volume_um3" if labels.ndim == 3 else "area_um2": "area",
        "voxel_count": "num_pixels",
        "diameter_um": "equivalent_diameter_area",
        "major_axis_um": "axis_major_length",
        "minor_axis_um": "axis_minor_length",
        **{f"{axis}_um": f"centroid-{index}" for index, axis in enumerate(axes)},
        **{f"bbox_{axis}_start": f"bbox-{index}" for index, axis in enumerate(axes)},
        **{f"bbox_{axis}_stop": f"bbox-{index + labels.ndim}" for index, axis in enumerate(axes)},
        **{
            f"ch{channel}_intensity_{name}": f"intensity_{name}-{channel}"
            for channel in (0, 1)
            for name in ("mean", "std", "min", "max")
        },
    }
    properties = {name.split("-")[0] for name in names.values()}
    expected = measure.regionprops_table(labels, image, properties=properties, spacing=spacing)
    actual = gi.measure_regions(labels, image, spacing, invariants=False)
    for name, peer_name in names.items():
        np.testing.assert_allclose(actual[name], expected[peer_name], rtol=1e-7, err_msg=name)
    np.testing.assert_allclose(actual["ch1_intensity_sum"], ndimage.sum_labels(image[..., 1], labels, actual["label"]))
    interior = labels[(slice(1, -1),) * labels.ndim]
    is_interior = [np.sum(interior == label) == np.sum(labels == label) for label in actual["label"]]
    assert (~actual["touches_border"]).tolist() == is_interior


def test_each_channel_has_the_invariants_of_describe_labels(labels, image, table):
    for channel in (0, 1):
        expected = gi.describe_labels(gi.Volume(image[channel], VOXEL_SIZE), labels, mode="confocal", backend="cpu")
        actual = [table[f"ch{channel}_{name}"] for name in gi.Misp3D().get_feature_names(759)]
        np.testing.assert_allclose(actual, list(expected.values())[1:], atol=1e-5)
    assert pd.DataFrame(table)[table.feature_names].shape == table.features.shape == (4, 2 * 759)
    np.testing.assert_array_equal(table.feature_weights, np.tile(gi.Misp3D().get_feature_weights(759), 2))
    assert table.get_weighted_features()[:, 0].var() == pytest.approx(0.7, rel=1e-4)


@pytest.mark.parametrize("library", ["dask", "zarr", "xarray", "xarray-image", "xarray-dask", "volume"])
def test_array_libraries_give_the_same_table(library, labels, image, table, monkeypatch):
    monkeypatch.setattr(region_inputs, "_WINDOW_VOXELS", 1)
    named_image = xr.DataArray(image, dims=("channel", "z", "y", "x"))
    named_labels = xr.DataArray(labels, dims=("Z", "Y", "X"))
    inputs = {
        "dask": lambda: (da.from_array(labels, (7, 16, 20)), da.from_array(image, (1, 5, 11, 13))),
        "zarr": lambda: (zarr.array(labels, chunks=(7, 16, 20)), zarr.array(image, chunks=(1, 7, 16, 20))),
        "xarray": lambda: (named_labels.transpose("Y", "Z", "X"), named_image.transpose("x", "channel", "z", "y")),
        "xarray-image": lambda: (labels.T, named_image.chunk(20).T),
        "xarray-dask": lambda: (named_labels.chunk(20), named_image.chunk(20)),
        "volume": lambda: (labels, gi.Volume(image)),
    }[library]
    if library in ("xarray", "volume"):
        monkeypatch.undo()
    assert_tables_equal(gi.measure_regions(*inputs(), voxel_size=VOXEL_SIZE, backend="cpu"), table)


def test_label_file_and_five_dimensions_identify_the_channels(labels, image, tmp_path):
    expected = gi.measure_regions(labels, image, invariants=False)
    tifffile.imwrite(tmp_path / "masks.tif", labels)
    assert_tables_equal(gi.measure_regions(tmp_path / "masks.tif", image, invariants=False), expected)
    assert_tables_equal(gi.measure_regions(labels[None, None], image[None], invariants=False), expected)


def test_device_arrays_give_the_same_table(labels, image, table, cuda):
    device_arrays = map(cuda.transfer_array, (labels, image))
    actual = gi.measure_regions(*device_arrays, VOXEL_SIZE, backend="cuda")
    np.testing.assert_allclose(list(actual.values()), list(table.values()), atol=5e-3)


def test_lazy_array_is_loaded_once_and_only_near_objects():
    labels = np.zeros((4, 3000, 3000), np.uint8)
    labels[1:3, 10:20, 10:20] = 5
    loaded_blocks = []

    def load_block(block_id):
        loaded_blocks.append(block_id)
        return np.ones((4, 1000, 1000), np.uint8)

    image = da.map_blocks(load_block, chunks=((4,), (1000,) * 3, (1000,) * 3), meta=np.empty((0, 0, 0), np.uint8))
    assert gi.measure_regions(labels, image, invariants=False)["ch0_intensity_sum"].tolist() == [200]
    assert loaded_blocks == [(0, 0, 0)]


def test_large_chunk_is_not_reloaded_for_each_block_of_objects(labels, image, monkeypatch):
    monkeypatch.setattr(cutouts, "_BLOCK_VOXELS", 100)
    loads = []

    def load_image():
        loads.append(None)
        return image[0]

    lazy_image = da.map_blocks(load_image, chunks=[(size,) for size in SHAPE], meta=image[0, :0])
    gi.measure_regions(labels, lazy_image, backend="cpu")
    assert len(loads) == 2  # for the intensities, and for the invariants


def test_voxel_size_comes_only_from_coordinates_with_a_unit(labels):
    coordinates = {
        axis: np.arange(size) * 1000 * step for axis, size, step in zip("zyx", SHAPE, VOXEL_SIZE, strict=True)
    }
    array = xr.DataArray(labels, coordinates, dims=tuple("zyx"))
    np.testing.assert_array_equal(gi.measure_regions(array)["volume_px3"], gi.measure_regions(labels)["voxel_count"])
    for axis in "zyx":
        array[axis].attrs["units"] = "nm"
    assert_tables_equal(gi.measure_regions(array), gi.measure_regions(labels, voxel_size=VOXEL_SIZE))


def test_time_lapse_has_a_frame_column(labels, image, table):
    # Frame 1 is empty, and frame 2 has one label in two pieces, which is no binary mask.
    frames = np.array([labels, 0 * labels, np.isin(labels, (3, 900))])
    actual = gi.measure_regions(frames, np.array([image] * 3), VOXEL_SIZE, backend="cpu")
    assert actual.pop("frame").tolist() == [0, 0, 0, 0, 2]
    assert actual["label"].tolist() == [3, 40, 41, 900, 1]
    assert_tables_equal({name: values[:4] for name, values in actual.items()}, table)
    assert gi.measure_regions(frames, time=2)["frame"].tolist() == [2]


def test_planar_time_lapse_and_fixed_regions(labels, image):
    by_voxel_size = gi.measure_regions(labels, image[0], (0.7, 0.5), invariants=False)
    assert_tables_equal(gi.measure_regions(labels, image[0], VOXEL_SIZE, axes="TYX", invariants=False), by_voxel_size)
    assert by_voxel_size["label"][by_voxel_size["frame"] == 6].tolist() == np.unique(labels[6])[1:].tolist()

    fixed = gi.measure_regions(labels[6], image[0], axes="TYX", invariants=False)
    np.testing.assert_allclose(fixed["ch0_intensity_mean"][fixed["label"] == 40], image[0][:, labels[6] == 40].mean(1))
    focus_stack = gi.measure_regions(labels[6], image[0], axes="ZYX", backend="cpu")
    assert focus_stack["ch0_intensity_std"][focus_stack["label"] == 40] == pytest.approx(
        image[0][:, labels[6] == 40].std()
    )


@pytest.mark.parametrize("depth", [1, 2, 9])
def test_tiny_thin_and_huge_labels(depth):
    labels = np.zeros((depth, 20, 24), np.uint64)
    labels[0, 0, 0] = 2**64 - 1
    labels[-1, 5, 3:20] = 2**53 + 1
    labels[0, 10:18, 4:12] = 2
    frames = np.array([labels, labels == 2], np.uint64)
    table = gi.measure_regions(frames, 100.0 * (frames > 0), (1, 1, 1), backend="cpu")
    assert table["label"].tolist() == [2, 2**53 + 1, 2**64 - 1, 1]
    assert table["voxel_count"].tolist() == [64, 17, 1, 64]
    np.testing.assert_allclose(table["minor_axis_um"][1:3], 0, atol=1e-6)
    assert np.isfinite(table.get_weighted_features()).all()


def test_empty_labels_give_every_column(labels, image, table):
    empty_table = gi.measure_regions(0 * labels, image, VOXEL_SIZE, backend="cpu")
    assert list(empty_table) == list(table)
    assert len(pd.DataFrame(empty_table)) == len(empty_table.get_weighted_features()) == 0


def test_progress_callback_counts_every_object(labels, image):
    calls = []
    gi.measure_regions(labels, image[0], backend="cpu", progress=lambda *counts: calls.append(counts))
    assert calls[-1] == (4, 4)


@pytest.mark.parametrize(
    ("label_shape", "image_shape", "options", "message"),
    [
        ((8, 9), (8, 10), {}, "same size"),
        ((2, 5, 8, 9), (2, 2, 5, 8, 9), {}, "ambiguous.*'CTZYX' or 'TCZYX'"),
        ((8, 9), (8, 9), {"axes": "ZYX"}, "axes is 'ZYX'"),
        ((4, 8, 9), (5, 8, 9), {"axes": "ZYX"}, "full size"),
        ((4, 8, 9), (4, 8, 9), {"voxel_size": (1, 0, 1)}, "voxel_size"),
        ((4, 8, 9), (4, 8, 9), {"voxel_size": (1, 1), "axes": "ZYX"}, "no z spacing"),
        ((8, 9), (8, 9), {"channel": 1}, "no channel 1"),
        ((9,), (9,), {}, "dimensions"),
    ],
)
def test_invalid_input_names_the_cause(label_shape, image_shape, options, message):
    with pytest.raises(gi.InputError, match=message):
        gi.measure_regions(np.ones(label_shape, int), np.ones(image_shape), **options)


def test_command_writes_the_same_columns(labels, image, tmp_path, run_cli):
    image_path = tmp_path / "cells.tif"
    masks_path = tmp_path / "masks.tif"
    frames = np.array([image, image[::-1]]).swapaxes(1, 2)
    tifffile.imwrite(image_path, frames, imagej=True, metadata={"axes": "TZCYX"})
    tifffile.imwrite(masks_path, np.array([labels, labels]))
    expected = gi.measure_regions(np.array([labels, labels]), frames, VOXEL_SIZE, backend="cpu")
    command = ("features", image_path, "--masks", masks_path, "--voxel-size", "2,0.7,0.5", "--overwrite", "--out")

    run_cli(*command, tmp_path / "table.csv", "--no-invariants")
    assert list(pd.read_csv(tmp_path / "table.csv"))[-1] == "ch1_intensity_sum"
    run_cli(*command, tmp_path / "table.csv", "--backend", "cpu")
    actual = pd.read_csv(tmp_path / "table.csv").drop(columns="file")
    assert_tables_equal({name: values.to_numpy() for name, values in actual.items()}, expected)

    run_cli(*command, tmp_path / "table.npz", "--backend", "cpu")
    with np.load(tmp_path / "table.npz") as archive:
        assert archive["feature_names"].tolist() == expected.feature_names
        np.testing.assert_array_equal(archive["volume_um3"], expected["volume_um3"])
        np.testing.assert_allclose(archive["features"], expected.features, atol=1e-6)
