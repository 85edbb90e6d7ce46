import tracemalloc

import h5py
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import gpuinvariants as gi
from gpuinvariants.io.formats import tiff_pixels
from gpuinvariants.io.formats.gaps import find_uncovered_rectangles
from gpuinvariants.io.images import open_image
from gpuinvariants.pipeline.fields import find_fields
from tests.io.writers import write_czi, write_grey_png, write_ndpi

SLIDE = np.random.default_rng(0).integers(1, 255, (200, 280, 3), np.uint8)
PLANES = np.moveaxis(SLIDE, 2, 0)
TILED = {"tile": (32, 48), "compression": "zlib", "photometric": "rgb"}


def write_svs(path):
    description = "Aperio Image Library v12\r\n280x200 |AppMag = 20|MPP = 0.5000|Left = 20.5|Top = 10"
    with tifffile.TiffWriter(path, shaped=False) as file:
        file.write(SLIDE, description=description, **TILED)
        file.write(SLIDE[::5, ::5])
        file.write(SLIDE[::4, ::4], **TILED)
        file.write(SLIDE[:30, :30], subfiletype=1)
        file.write(SLIDE[:30, :90], subfiletype=9)


def write_converted_ndpi(path):
    with tifffile.TiffWriter(path, shaped=False) as file:
        for pixels, magnification in ((SLIDE, 20), (SLIDE[::4, ::4], 5), (SLIDE[:30, :90], -1)):
            tags = [(271, "s", 0, "Hamamatsu"), (65420, "I", 1, 1), (65421, "f", 1, magnification)]
            tags += [(65422, "i", 1, 20_570_000), (65423, "i", 1, 10_050_000)]
            file.write(pixels, resolution=(1000 * abs(magnification),) * 2, resolutionunit="centimeter", extratags=tags)


def write_pyramid(path):
    tags = [(286, "2I", 1, (205, 100)), (287, "2I", 1, (1, 1))]
    with tifffile.TiffWriter(path, shaped=False) as file:
        file.write(SLIDE, resolution=(2e4, 2e4), resolutionunit="centimeter", extratags=tags, **TILED)
        file.write(SLIDE[::4, ::4], **TILED)
        file.write(SLIDE[:30, :90])


def write_ome_pyramid(path):
    metadata = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "Plane": {"PositionX": [20570], "PositionY": [10050]}}
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(SLIDE, subifds=1, metadata=metadata, **TILED)
        file.write(SLIDE[::4, ::4], subfiletype=1, **TILED)
        file.write(SLIDE[:30, :90], metadata={"Name": "macro image"})


@pytest.mark.parametrize("write", [write_svs, write_converted_ndpi, write_pyramid, write_ome_pyramid])
def test_slide_is_one_calibrated_image_with_its_levels(write, tmp_path):
    write(tmp_path / "slide.svs")
    (field,) = find_fields(tmp_path, gi.Reading(), every_scene=True)
    with open_image(field.paths, field.reading) as image:
        assert (image.scene_count, image.voxel_size, image.stage_position) == (1, (None, 0.5, 0.5), (10050, 20570))
        np.testing.assert_array_equal(image.read_pixels()[:, 0], PLANES)
        np.testing.assert_array_equal(image.read_pixels(np.s_[:, 5::7, 9:200:3])[:, 0], PLANES[:, 5::7, 9:200:3])
        (level,) = image.get_levels()
        np.testing.assert_array_equal(level.read_pixels(np.s_[:, 10:, :60])[:, 0], PLANES[:, 40::4, :240:4])


def test_ndpi_focus_stack_is_read_by_restart_intervals(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff_pixels, "_MAX_WHOLE_SERIES_BYTES", 0)
    planes = [np.roll(SLIDE[:192, :256], shift, axis=0) for shift in range(3)]
    pages = [(plane[::step, ::step], 20 // step, 1500 * z) for step in (1, 4) for z, plane in enumerate(planes)]
    write_ndpi(tmp_path / "a.ndpi", [*pages, (SLIDE[:32, :96], -1, 0)])
    expected = np.moveaxis(tifffile.imread(tmp_path / "a.ndpi"), 3, 0)
    with open_image([tmp_path / "a.ndpi"], gi.Reading()) as image:
        assert (image.scene_count, image.voxel_size, image.stage_position) == (1, (1.5, 0.5, 0.5), (5, -2))
        np.testing.assert_array_equal(image.read_pixels(np.s_[1:, 13:99, 70:]), expected[:, 1:, 13:99, 70:])
        assert [level.shape for level in image.get_levels()] == [(3, 48, 64)]


def test_classic_tiff_keeps_opening_under_the_ndpi_suffix(tmp_path):
    write_converted_ndpi(tmp_path / "a.ndpi")
    info = gi.image_info(tmp_path / "a.ndpi")
    assert (info["shape"], info["images"], info["voxel_size_um"]) == ([1, 200, 280], 1, [None, 0.5, 0.5])


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize(
    "layout",
    [{"tile": (32, 48)}, {"tile": (64, 64), "compression": "jpeg"}, {"rowsperstrip": 7, "compression": "lzw"}, {}],
    ids=["tiles", "jpeg tiles", "strips", "uncompressed"],
)
def test_windows_of_a_large_tiff_match_tifffile(layout, planarconfig, tmp_path, monkeypatch):
    monkeypatch.setattr(tiff_pixels, "_MAX_WHOLE_SERIES_BYTES", 0)
    page = SLIDE if planarconfig == "contig" else PLANES
    with tifffile.TiffWriter(tmp_path / "a.tif", shaped=False, byteorder=">") as file:
        for offset in range(5):
            file.write(page + offset, photometric="rgb", planarconfig=planarconfig, **layout)
    expected = np.moveaxis(tifffile.imread(tmp_path / "a.tif"), 3 if planarconfig == "contig" else 1, 0)
    with open_image([tmp_path / "a.tif"], gi.Reading()) as image:
        for window in (np.s_[1:3, 30:131, 47:], np.s_[4:, -1:, -1:], np.s_[2:3, :, :], np.s_[:, :, :]):
            np.testing.assert_array_equal(image.read_pixels(window), expected[:, *window])


def test_window_of_ten_gigapixels_needs_little_memory(tmp_path):
    tile = np.tile(SLIDE[:128, :128, 0], (8, 8))
    tiles = (tile if number in (0, 98 * 97 + 96) else None for number in range(98**2))
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(10**5,) * 2, dtype="u1", tile=tile.shape, compression="zlib")
    window = np.s_[:, 97 * 1024 : 97 * 1024 + 600, 96 * 1024 - 100 : 97 * 1024]
    tracemalloc.start()
    with open_image([tmp_path / "a.tif"], gi.Reading()) as image:
        np.testing.assert_array_equal(image.read_pixels(window)[0, 0], np.pad(tile[:600], [(0, 0), (100, 0)]))
        assert (image.is_gap(window), image.is_gap(np.s_[:, 1024:5000, :])) == (False, True)
        assert (image.gaps[:, 2:] - image.gaps[:, :2]).prod(axis=1).sum() == 10**10 - 1024 * (1024 + 10**5 - 97 * 1024)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2**25


@pytest.mark.parametrize("picture", [SLIDE, SLIDE[..., 0]], ids=["rgb", "grey"])
def test_czi_mosaic_with_gaps(picture, tmp_path):
    pytest.importorskip("czifile")
    expected = np.zeros((2, *picture.shape), np.uint8)
    tiles = []
    for z, top, left in ((0, 0, 0), (0, 0, 140), (0, 100, 0), (1, 0, 0), (1, 100, 0)):
        window = np.s_[top : top + 100, left : left + 140]
        expected[z][window] = picture[window]
        tiles.append((picture[window], {"X": left - 40, "Y": top + 60, "Z": z + 3}, 1))
    tiles += [(expected[z, ::2, ::2], {"X": -40, "Y": 60, "Z": z + 3}, 2) for z in range(2)]
    write_czi(tmp_path / "a.czi", tiles)
    expected = np.moveaxis(expected.reshape(2, 200, 280, -1), 3, 0)

    assert gi.image_info(tmp_path / "a.czi")["shape"] == [2, 200, 280]
    with open_image([tmp_path / "a.czi"], gi.Reading()) as image:
        for window in (np.s_[:, :, :], np.s_[:, 150:, 200:], np.s_[:, :50, 200:], np.s_[1:, 99:100, 130:150]):
            np.testing.assert_array_equal(image.read_pixels(window), expected[:, *window])
        assert (image.gaps.tolist(), image.stage_position) == ([[100, 140, 200, 280]], (-200, 1500.5))
        np.testing.assert_allclose(image.read(np.s_[:1, 150:, 200:]).data, np.median(picture), atol=8)
        (level,) = image.get_levels()
        np.testing.assert_array_equal(level.read_pixels(np.s_[:, 20:, 9:]), expected[..., 40::2, 18::2])


@given(st.lists(st.tuples(*[st.integers(0, 12)] * 4), max_size=6))
def test_gaps_are_the_disjoint_complement_of_the_tiles(boxes):
    tiles = np.array([(y, x, y + height, x + width) for y, x, height, width in boxes], int).reshape(-1, 4)
    coverage = np.zeros((15, 18), int)
    for top, left, bottom, right in tiles:
        coverage[top:bottom, left:right] = 1
    for top, left, bottom, right in find_uncovered_rectangles(tiles, 15, 18):
        coverage[top:bottom, left:right] += 1
    assert (coverage == 1).all()


def write_absurd_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("raw", (20, 10**7, 10**7), "u1", chunks=(1, 64, 64))


def write_absurd_zarr(path):
    pytest.importorskip("zarr").create_array(path, shape=(10**9, 10**9, 64, 64), dtype="u1", chunks=(1, 1, 64, 64))


def write_absurd_tiff(path):
    tifffile.imwrite(path, SLIDE[:16, :16, 0], metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages.first.tags[name].overwrite(10**7, dtype="I")


def write_absurd_ome_tiff(path):
    tifffile.imwrite(path, SLIDE[..., 0], ome=True)
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace('SizeT="1"', f'SizeT="{10**10}"'))


def write_absurd_imagej_tiff(path):
    tifffile.imwrite(path, SLIDE[..., 0], description=f"ImageJ=1.5\nimages={10**10}\nslices={10**10}", metadata=None)


def write_absurd_shaped_tiff(path):
    tifffile.imwrite(path, SLIDE[..., 0], description=f'{{"shape": [20, {10**7}, {10**7}]}}', metadata=None)


def write_absurd_png(path):
    write_grey_png(path, (10**7, 10**7), 8, bytes(99))


@pytest.mark.parametrize(
    "write",
    [
        write_absurd_hdf5,
        write_absurd_zarr,
        write_absurd_tiff,
        write_absurd_ome_tiff,
        write_absurd_imagej_tiff,
        write_absurd_shaped_tiff,
        write_absurd_png,
    ],
)
def test_absurd_header_is_refused_with_the_limit(write, tmp_path):
    write(tmp_path / "absurd")
    with pytest.raises(gi.InputError, match=r"absurd is too large.*the limit is \d"):
        gi.image_info(tmp_path / "absurd")
