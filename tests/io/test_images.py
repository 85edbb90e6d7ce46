import subprocess
import sys

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import gpuinvariants as gi
from gpuinvariants.io.images import open_image
from gpuinvariants.pipeline import fields
from gpuinvariants.pipeline.fields import find_fields
from tests.compare import read_csv_rows
from tests.io.writers import write_lif

STACK = np.random.default_rng(0).integers(0, 4096, (6, 20, 24), np.uint16)
RGB = (STACK[:3] >> 4).astype(np.uint8)


def write_imagej(path, data=STACK, **metadata):
    tifffile.imwrite(path, data, imagej=True, resolution=(4, 2), metadata={"axes": "ZYX", "unit": "um"} | metadata)


def write_page_by_page(path):
    for plane in STACK:
        tifffile.imwrite(path, plane, append=True)


def write_downward_lif(path):
    pytest.importorskip("liffile")
    write_lif(path, STACK, [(1, 24, 23 * 0.25e-6, 2), (2, 20, 19 * 0.5e-6, 48), (3, 6, -5 * 2e-6, 960)], [(0, 0)])


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["labels"] = 0 * STACK
        file.create_dataset("t0/raw", data=STACK, chunks=True).attrs["element_size_um"] = (2, 0.5, 0.25)


def write_ome_zarr(path):
    group = pytest.importorskip("zarr").open_group(path, mode="w", zarr_format=2)
    group.create_array("0", data=STACK[None, None])
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    scale = [{"type": "scale", "scale": [1, 1, 2000, 500, 250]}]
    group.attrs["multiscales"] = [{"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": scale}]}]


OME = {"axes": "ZYX", "PhysicalSizeZ": 2, "PhysicalSizeY": 500, "PhysicalSizeYUnit": "nm", "PhysicalSizeX": 0.25}
KNOWN = (2, 0.5, 0.25)
UNKNOWN = (None, None, None)
WRITERS = {
    "imagej": (lambda path: write_imagej(path, spacing=2), KNOWN),
    "imagej without a z step": (write_imagej, (None, 0.5, 0.25)),
    "imagej in mm": (lambda path: write_imagej(path, spacing=-2, unit="mm"), (2000, 500, 250)),
    "imagej with a unit for z": (lambda path: write_imagej(path, spacing=2000, zunit="nm"), KNOWN),
    "imagej in pixels": (lambda path: write_imagej(path, spacing=2, unit="pixel"), UNKNOWN),
    "imagej planes as frames": (lambda path: write_imagej(path, spacing=2, axes="TYX"), KNOWN),
    "imagej with one page header": (
        lambda path: tifffile.imwrite(path, STACK, imagej=True, truncate=True, metadata={"axes": "ZYX"}),
        UNKNOWN,
    ),
    "ome": (lambda path: tifffile.imwrite(path, STACK, ome=True, metadata=OME), KNOWN),
    "72 dpi": (lambda path: tifffile.imwrite(path, STACK, resolution=(72, 72), resolutionunit="inch"), UNKNOWN),
    "pixels per cm": (
        lambda path: tifffile.imwrite(path, STACK, resolution=(4e4, 2e4), resolutionunit="centimeter"),
        (None, 0.5, 0.25),
    ),
    "big-endian": (lambda path: tifffile.imwrite(path, STACK, byteorder=">"), UNKNOWN),
    "lzw": (lambda path: tifffile.imwrite(path, STACK, compression="lzw", metadata=None), UNKNOWN),
    "bigtiff in tiles": (lambda path: tifffile.imwrite(path, STACK, bigtiff=True, tile=(16, 16)), UNKNOWN),
    "page by page": (write_page_by_page, UNKNOWN),
    "lif": (write_downward_lif, KNOWN),
    "hdf5": (write_hdf5, KNOWN),
    "ome-zarr": (write_ome_zarr, KNOWN),
}


@pytest.mark.parametrize("variant", WRITERS)
def test_read_returns_pixels_and_voxel_size(variant, tmp_path):
    write, voxel_size = WRITERS[variant]
    write(tmp_path / "stack.img")
    volume = gi.read(tmp_path / "stack.img", backend="cpu")
    np.testing.assert_array_equal(volume.grey, STACK)
    assert volume.voxel_size == voxel_size
    with open_image([tmp_path / "stack.img"], gi.Reading()) as image:
        np.testing.assert_array_equal(image.read_pixels(np.s_[1:4, 5:, :7])[0], STACK[1:4, 5:, :7])


@pytest.mark.parametrize("fraction", [0.3, 0.6, 0.8])
@pytest.mark.parametrize("variant", [variant for variant in WRITERS if variant != "ome-zarr"])
def test_truncated_file_is_an_error(variant, fraction, tmp_path):
    path = tmp_path / "cut.img"
    WRITERS[variant][0](path)
    byte_count = STACK.nbytes if variant == "lif" else path.stat().st_size
    path.write_bytes(path.read_bytes()[: int(fraction * byte_count)])
    with pytest.raises(gi.InputError, match=r"cut\.img"):
        gi.read(path, backend="cpu")


@pytest.mark.parametrize("plane_count", [3, 4])
def test_three_or_four_planes_are_not_colours(plane_count, tmp_path):
    write_imagej(tmp_path / "imagej.tif", STACK[:plane_count])
    tifffile.imwrite(tmp_path / "plain.tif", STACK[:plane_count], photometric="minisblack")
    assert {gi.read(path, backend="cpu").data.shape for path in tmp_path.iterdir()} == {(1, plane_count, 20, 24)}


@pytest.mark.parametrize(
    "write",
    [
        lambda path: Image.fromarray(np.dstack(RGB)).save(path, "PNG", dpi=(9000, 9000)),
        lambda path: Image.fromarray(np.dstack([*RGB, RGB[0]])).save(path, "PNG"),
        lambda path: path.write_bytes(imagecodecs.png_encode(np.dstack(RGB).astype(np.uint16).copy())),
        lambda path: tifffile.imwrite(path, np.dstack(RGB), photometric="rgb"),
        lambda path: tifffile.imwrite(path, RGB, photometric="rgb", planarconfig="separate", metadata=None),
    ],
    ids=["png", "alpha", "16-bit png", "tiff", "planar tiff"],
)
def test_rgb_is_detected_regardless_of_suffix(write, tmp_path):
    write(tmp_path / "grain.jpg")
    volume = gi.read(tmp_path / "grain.jpg", backend="cpu")
    np.testing.assert_array_equal(volume.data[:, 0], RGB)
    assert (volume.rgb, volume.voxel_size) == (True, UNKNOWN)


def test_planes_are_read_in_natural_order(tmp_path):
    for number, plane in zip((1, 2, 9, 10, 11, 100), STACK, strict=True):
        Image.fromarray(plane).save(tmp_path / f"{'Plane' if number == 10 else 'plane'}_{number}.png")
    (tmp_path / "Thumbs.db").write_text("x")
    (tmp_path / "._plane_1.png").write_text("x")
    np.testing.assert_array_equal(gi.read(tmp_path, backend="cpu").grey, STACK)
    Image.fromarray(STACK[0, :5]).save(tmp_path / "plane_3.png")
    with pytest.raises(gi.InputError, match=r"plane_3\.png"):
        gi.read(tmp_path)


def test_scene_time_and_channel_select_part_of_a_file(tmp_path):
    scenes = np.random.default_rng(0).integers(0, 255, (2, 3, 5, 2, 8, 9), np.uint8)
    with tifffile.TiffWriter(tmp_path / "many.ome.tif") as file:
        for scene in scenes:
            file.write(scene, metadata={"axes": "TZCYX"})
    path = tmp_path / "many.ome.tif"
    np.testing.assert_array_equal(gi.read(path, scene=1, time=2, channel=1, backend="cpu").grey, scenes[1, 2, :, 1])
    for selection in ({"scene": 2}, {"time": 3}, {"channel": 2}, {"time": -1}, {}):
        with pytest.raises(gi.InputError, match=f"--{next(iter(selection), 'channel')}"):
            gi.read(path, backend="cpu", **selection).grey  # noqa: B018


def test_multi_file_ome_tiff_is_one_stack(tmp_path):
    tiff_data = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(6)
    )
    for z, plane in enumerate(STACK):
        xml = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{z}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="24" SizeY="20" '
            f'SizeZ="6" SizeC="1" SizeT="1" PhysicalSizeZ="2"><Channel ID="Channel:0:0"/>'
            f"{tiff_data}</Pixels></Image></OME>"
        )
        tifffile.imwrite(tmp_path / f"z{z}.ome.tif", plane, description=xml, metadata=None)
    assert len(find_fields(tmp_path, gi.Reading())) == 1
    for path in (tmp_path, tmp_path / "z3.ome.tif"):
        np.testing.assert_array_equal(gi.read(path, backend="cpu").grey, STACK)
    (tmp_path / "z4.ome.tif").unlink()
    with pytest.raises(gi.InputError, match="missing"):
        gi.read(tmp_path)


@pytest.mark.filterwarnings("ignore:.*truncating ImageJ")
def test_imagej_stack_over_four_gigabytes_is_indexed_correctly(tmp_path):
    """A grain beyond voxel 2^32 is located in its layer. The file is sparse, so it needs no disk space."""
    path = tmp_path / "large.tif"
    grain = gi.simulate_grain("Betula").grey[10]
    stack = tifffile.memmap(path, shape=(1100, 2000, 2000), dtype="u1", imagej=True, metadata={"axes": "ZYX"})
    stack[-2, 900 : 900 + len(grain), 900 : 900 + len(grain)] = grain
    stack.flush()
    volume = gi.read(path, voxel_size=(1.5, 0.3225, 0.3225), backend="cpu")
    assert volume.shape == (1100, 2000, 2000)
    from gpuinvariants.detect.focus import find_sharpest_layers

    centre = (900 + len(grain) / 2) * 0.3225
    particles = find_sharpest_layers(
        volume, gi.Particles.from_circles(np.array([0, centre, centre]), np.array([10])), 9
    )
    assert particles.centres[0, 0] == pytest.approx(1098 * 1.5, abs=0.5)


OPTIONAL_LIBRARIES = {".czi": "czifile", ".nd2": "nd2", ".zarr": "zarr"}


def test_real_files_have_the_expected_shape_and_voxel_size(data_directory):
    for row in read_csv_rows(data_directory / "formats/expected.csv"):
        path = data_directory / "formats" / row["file"]
        if path.suffix in OPTIONAL_LIBRARIES:
            pytest.importorskip(OPTIONAL_LIBRARIES[path.suffix])
        info = gi.image_info(path)
        expected_shape = [int(row[column]) for column in ("channels", "z", "y", "x")]
        assert [info["channels"], *info["shape"]] == expected_shape
        assert list(gi.read(path, backend="cpu").data.shape) == expected_shape
        assert info["voxel_size_um"] == [
            pytest.approx(float(row[f"{axis}_um"]), 1e-5) if row[f"{axis}_um"] else None for axis in "zyx"
        ]


def test_real_scenes_and_times_match_their_libraries(data_directory):
    czifile = pytest.importorskip("czifile")
    nd2 = pytest.importorskip("nd2")
    czi_path = data_directory / "formats/xyz__multiple_images.czi"
    nd2_path = data_directory / "formats/cluster.nd2"
    with open_image([czi_path], gi.Reading(scene=1)) as image:
        np.testing.assert_array_equal(
            image.read_pixels(np.s_[1:, 7:90, 30:])[0], czifile.imread(czi_path, scene=1)[1:, 7:90, 30:]
        )
    np.testing.assert_array_equal(gi.read(nd2_path, time=2, backend="cpu").data, nd2.imread(nd2_path)[2].swapaxes(0, 1))


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp"])
def test_bitmaps_neither_obey_nor_change_the_pillow_size_limit(suffix, tmp_path, monkeypatch):
    path = tmp_path / f"field{suffix}"
    Image.fromarray(np.dstack(RGB)).save(path)
    with Image.open(path) as image:
        expected = np.moveaxis(np.asarray(image), 2, 0)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    np.testing.assert_array_equal(gi.read(path, backend="cpu").data[:, 0], expected)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_other_formats_are_read_by_bioio_plugins(tmp_path):
    pytest.importorskip("bioio_dv")
    import mrc

    mrc.imwrite(str(tmp_path / "stack.dv"), STACK, metadata={"dx": 0.25, "dy": 0.5, "dz": 2})
    volume = gi.read(tmp_path / "stack.dv", backend="cpu")
    np.testing.assert_array_equal(volume.grey, STACK)
    assert volume.voxel_size == KNOWN
    (tmp_path / "notes.txt").write_text("text")
    with pytest.raises(gi.InputError, match=r"notes\.txt is not an image.*bioio"):
        gi.read(tmp_path / "notes.txt")


def test_format_registry_imports_no_reader():
    code = "import sys, gpuinvariants.io.formats.registry; print({'numpy', 'PIL', 'tifffile'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_unknown_format_error_lists_the_registered_formats(tmp_path):
    (tmp_path / "notes.tif").write_text("text")
    with pytest.raises(gi.InputError, match=r"notes\.tif is not an image.*TIFF, PNG, .*OME-Zarr"):
        gi.read(tmp_path / "notes.tif")


@pytest.mark.parametrize("function", [gi.read, gi.image_info])
def test_options_are_validated_before_the_file_is_opened(function):
    with pytest.raises(TypeError, match="banana"):
        function("missing.tif", banana=1)
    with pytest.raises(gi.InputError, match=r"scene \(--scene\) must .* not '1'"):
        function("missing.tif", scene="1")
    with pytest.raises(gi.InputError, match=r"voxel_size \(--voxel-size.* not \(1, 0, 1\)"):
        function("missing.tif", voxel_size=(1, 0, 1))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg_matches_pillow_and_truncation_is_an_error(mode, progressive, tmp_path):
    path = tmp_path / "field.jpg"
    false_frame_header = b"\xff\xc0\0\x11\x08\0\1\0\1\3"  # as in an embedded thumbnail
    Image.fromarray(np.dstack(RGB)).convert(mode).save(path, progressive=progressive, comment=false_frame_header)
    with Image.open(path) as image:
        expected = np.atleast_3d(image.convert("L" if mode == "L" else "RGB"))
    np.testing.assert_array_equal(gi.read(path, backend="cpu").data[:, 0], np.moveaxis(expected, 2, 0))

    contents = path.read_bytes()
    for byte_count in (10, len(contents) // 2, len(contents) - 20):
        path.write_bytes(contents[:byte_count])
        with pytest.raises(gi.InputError, match=r"field\.jpg is damaged"):
            gi.read(path, backend="cpu")


def test_discovery_opens_one_of_equal_stacks_and_any_other_file(tmp_path, monkeypatch):
    for name in "abc":
        tifffile.imwrite(
            tmp_path / f"{name}.tif", np.zeros((5, 20, 30), np.uint8), imagej=True, metadata={"axes": "ZYX"}
        )
    opened_names = []
    monkeypatch.setattr(
        fields, "open_image", lambda paths, reading: opened_names.append(paths[0].stem) or open_image(paths, reading)
    )
    assert [field.name for field in find_fields(tmp_path, gi.Reading())] == ["a", "b", "c"]
    assert opened_names == ["a"]
    (tmp_path / "c.tif").write_bytes((tmp_path / "c.tif").read_bytes()[:900])
    with pytest.raises(gi.InputError, match=r"c\.tif"):
        find_fields(tmp_path, gi.Reading(), reject_unreadable=True)
