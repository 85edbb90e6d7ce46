import inspect
import json

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

import gpuinvariants as gi
from gpuinvariants.io.plane_names import arrange_planes
from tests.io.writers import write_lif

DATA = np.random.default_rng(0).integers(1, 255, (2, 6, 20, 24), np.uint8)
"""(channel, z, y, x)"""


def read_data(path, **options):
    return gi.read(path, backend="cpu", **options).data


def write_hdf5(path, array):
    with h5py.File(path, "w", userblock_size=2048) as file:
        file["image"] = array


def write_shaped_tiff(path, array):
    """Write as tifffile does by default, which declares RGB for a dimension of 3 or 4."""
    is_planar = array.shape[-3] in (3, 4)
    tifffile.imwrite(path, array, **({"photometric": "rgb", "planarconfig": "separate"} if is_planar else {}))


@pytest.mark.parametrize("write", [write_shaped_tiff, write_hdf5, np.save])
@pytest.mark.parametrize(
    ("array", "axes", "expected"),
    [
        (DATA[0, :3], "ZYX", DATA[:1, :3]),
        (DATA[0, :4], "ZYX", DATA[:1, :4]),
        (DATA[:, 0], "CYX", DATA[:, :1]),
        (np.dstack(DATA[:, 0]), "YXC", DATA[:, :1]),
        (np.dstack(DATA[0, :4]), "YXC", DATA[0, :4, None]),
        (np.dstack(DATA[0, :5]), "YXZ", DATA[:1, :5]),
        (DATA, "CZYX", DATA),
        (DATA, "TZYX", DATA[:1]),
        (np.moveaxis(DATA, 0, 3), "ZYXC", DATA),
    ],
)
def test_ambiguous_axes_are_an_error_that_suggests_the_right_ones(write, array, axes, expected, tmp_path):
    path = tmp_path / "array.npy"
    write(path, array)
    with pytest.raises(gi.InputError, match=rf"array\.npy.*ambiguous.*--axes.* {axes} for"):
        read_data(path)
    np.testing.assert_array_equal(read_data(path, axes=axes.lower()), expected)


@pytest.mark.parametrize("write", [write_shaped_tiff, write_hdf5, np.save])
@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (DATA[0], DATA[:1]),
        (DATA[None, :1], DATA[:1]),
        (DATA[0, ..., None], DATA[:1]),
        (np.dstack(DATA[0, :3]), DATA[0, :3, None]),
        (np.stack([DATA[0], DATA[1], DATA[0]], axis=3), DATA[[0, 1, 0]]),
    ],
    ids=["stack", "leading ones", "trailing one", "rgb", "rgb stack"],
)
def test_conventional_arrays_need_no_axes(write, array, expected, tmp_path):
    write(tmp_path / "array.npy", array)
    np.testing.assert_array_equal(read_data(tmp_path / "array.npy"), expected)


def test_opaque_fourth_sample_is_alpha(tmp_path):
    tifffile.imwrite(tmp_path / "rgba.tif", np.dstack([*DATA[0, :3], np.full_like(DATA[0, 0], 255)]))
    np.testing.assert_array_equal(read_data(tmp_path / "rgba.tif"), DATA[0, :3, None])


@pytest.mark.parametrize("axes", ["ZZYX", "ZY", "AYX", "", 3, "TCZYX", "SYX"])
def test_invalid_axes_are_an_error(axes, tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", DATA[0])
    with pytest.raises(gi.InputError, match=r"axes \(--axes\)"):
        read_data(tmp_path / "stack.tif", axes=axes)


def test_axes_option_reaches_the_result(tmp_path, run_cli):
    tifffile.imwrite(tmp_path / "field.tif", np.dstack(DATA[:, 0]))
    options = ["--axes", "yxc", "--channel", "1", "--pixels", "--radius", "3,5", "--backend", "cpu"]
    run_cli("analyze", tmp_path / "field.tif", "--out", tmp_path / "result", *options)
    assert json.loads((tmp_path / "result/run.json").read_text())["settings"]["axes"] == "YXC"


def test_every_function_that_selects_a_scene_takes_axes():
    functions = [function for name in dir(gi) if inspect.isfunction(function := getattr(gi, name))]
    parameters = {function.__name__: function.__kwdefaults__ or {} for function in functions}
    assert [name for name, names in parameters.items() if "scene" in names and "axes" not in names] == []


def write_ome_zarr(path, array, axes, version="0.5"):
    group = pytest.importorskip("zarr").open_group(path, mode="w")
    group.create_array("0", data=array)
    axes = [{"name": name, "type": kind, "unit": "micrometer"} for name, kind in axes.items()]
    scale = [{"type": "scale", "scale": [1, 2, 0.5, 0.25][-array.ndim :]}]
    pyramid = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": scale}]}
    group.attrs["ome"] = {"version": version, "multiscales": [pyramid]}


@pytest.mark.parametrize(
    "axes",
    [
        {"stain": "channel", "slice": "space", "y": "space", "x": "space"},
        {"lambda": "custom", "section": "space", "row": "space", "column": "space"},
        {"nm": "spectral", "a": "space", "b": "space", "c": "space"},
        {"c": None, "z": None, "y": None, "x": None},
    ],
)
def test_ome_zarr_axes_go_by_type_and_order(axes, tmp_path):
    write_ome_zarr(tmp_path / "image.zarr", DATA, axes)
    volume = gi.read(tmp_path / "image.zarr", backend="cpu")
    np.testing.assert_array_equal(volume.data, DATA)
    assert volume.voxel_size == (2, 0.5, 0.25)


@pytest.mark.parametrize("version", ["0.6", "0.6.dev2", "0.10", "1.0"])
def test_newer_ome_zarr_is_named_as_such(version, tmp_path):
    write_ome_zarr(tmp_path / "image.zarr", DATA, {}, version)
    with pytest.raises(gi.InputError, match=f"OME-Zarr version {version}, which is newer"):
        read_data(tmp_path / "image.zarr")


def test_spectral_axis_is_channels(tmp_path):
    pytest.importorskip("liffile")
    write_lif(tmp_path / "a.lif", DATA, [(1, 24, 1, 1), (2, 20, 1, 24), (3, 6, 1, 480), (5, 2, 1, 2880)], [(0, 0)])
    np.testing.assert_array_equal(read_data(tmp_path / "a.lif"), DATA)
    tifffile.imwrite(tmp_path / "a.ome.tif", DATA, metadata={"axes": "CEYX"})
    np.testing.assert_array_equal(read_data(tmp_path / "a.ome.tif"), DATA.reshape(12, 1, 20, 24))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("cube", data=DATA)
        for dimension, label in zip(dataset.dims, ("wavelength", "slice", "y", "x"), strict=True):
            dimension.label = label
    np.testing.assert_array_equal(read_data(tmp_path / "a.h5"), DATA)


@pytest.mark.parametrize(
    "pattern",
    [
        "s_z{z:02}_ch{c:02}",
        "scan1_c{c}z{z}",
        "C{c}-stack{z:04}",
        "img_channel00{c}_position000_time000_z{z}",
        "{z}_w{c}",
    ],
)
def test_channels_and_planes_come_from_the_file_names(pattern, tmp_path):
    for channel, z in np.ndindex(DATA.shape[:2]):
        Image.fromarray(DATA[channel, z]).save(tmp_path / f"{pattern.format(c=channel, z=z + 7)}.tif")
    np.testing.assert_array_equal(read_data(tmp_path), DATA)
    (tmp_path / f"{pattern.format(c=1, z=9)}.tif").unlink()
    with pytest.raises(gi.InputError, match="has no file for c=1 z="):
        read_data(tmp_path)


def test_time_points_come_from_the_file_names(tmp_path):
    for time_index, z in np.ndindex(DATA.shape[:2]):
        Image.fromarray(DATA[time_index, z]).save(tmp_path / f"s_z{z}_t{time_index}.png")
    np.testing.assert_array_equal(read_data(tmp_path, time=1), DATA[1:])


def test_names_without_a_grid_are_planes_and_repeated_planes_are_an_error(tmp_path):
    for names in (["t1", "t2", "t3"], ["2026-05-01T09-59-58", "2026-05-01T09-59-59", "2026-05-01T10-00-00"]):
        assert arrange_planes([tmp_path / name for name in names])[:2] == ("Z", (3,))
    with pytest.raises(gi.InputError, match="same plane"):
        arrange_planes([tmp_path / name for name in ("z0_DAPI", "z0_GFP", "z1_DAPI", "z1_GFP")])
