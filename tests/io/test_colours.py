import tracemalloc

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import gpuinvariants as gi
from gpuinvariants.io.images import open_image
from tests.io.writers import write_lif

RGB = np.random.default_rng(0).integers(0, 256, (20, 24, 3), np.uint8)


def read_picture(path, window=np.s_[:, :, :]):
    with open_image([path], gi.Reading()) as image:
        return np.moveaxis(image.read_pixels(window)[:, 0], 0, 2).astype(int)


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "jpeg"])
@pytest.mark.parametrize("mode", ["YCbCr", "CMYK"])
def test_tiff_colour_spaces_become_rgb(mode, compression, tmp_path):
    picture = Image.new("RGB", (24, 16), (21, 90, 234)) if compression == "jpeg" else Image.fromarray(RGB)
    picture.convert(mode).save(tmp_path / "a.tif", compression=compression)
    # Pillow truncates each of Y, Cb and Cr, and blue is Y + 1.772 Cb.
    np.testing.assert_allclose(read_picture(tmp_path / "a.tif"), picture, atol=3)


def test_black_ink_darkens_planar_cmyk(tmp_path):
    inks = np.dstack([RGB, RGB[::-1, :, 0]])
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(inks, 2, 0), photometric="separated", planarconfig="separate")
    expected = Image.frombytes("CMYK", (24, 20), inks.tobytes()).convert("RGB")
    np.testing.assert_allclose(read_picture(tmp_path / "a.tif"), expected, atol=1)


@pytest.mark.parametrize(("dtype", "bits"), [(np.uint8, 8), (np.uint16, 16), (np.uint16, 12)])
def test_white_is_zero_is_inverted(dtype, bits, tmp_path):
    stored = 2**bits - 1 - RGB[..., 0].astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite", bitspersample=bits)
    np.testing.assert_array_equal(read_picture(tmp_path / "a.tif"), RGB[..., :1])


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
def test_grey_palette_is_one_channel(suffix, tmp_path):
    picture = Image.fromarray(255 - RGB[..., 0])
    picture.putpalette(np.repeat(np.arange(256)[::-1], 3).tolist())
    picture.save(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(read_picture(tmp_path / f"a{suffix}"), RGB[..., :1])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_pictures_are_upright(suffix, orientation, tmp_path):
    path = tmp_path / f"a{suffix}"
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGB).save(path, exif=exif)
    with Image.open(path) as picture:
        expected = np.asarray(ImageOps.exif_transpose(picture))
    np.testing.assert_array_equal(read_picture(path), expected)
    np.testing.assert_array_equal(read_picture(path, np.s_[:, 3:9, 5:]), expected[3:9, 5:])


def test_damaged_exif_is_ignored(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg", exif=b"Exif\0\0damaged!")
    assert read_picture(tmp_path / "a.jpg").shape == RGB.shape


@pytest.mark.parametrize("padding", [0, 4])
def test_window_of_a_colour_lif_copies_only_the_window(padding, tmp_path):
    pytest.importorskip("liffile")
    picture = np.tile(RGB, (50, 50, 1))
    stored = np.pad(picture[..., ::-1], [(0, 0), (0, padding), (0, 0)])
    dimensions = [(1, 1200, 1e-3, 3), (2, 1000, 1e-3, stored[0].size)]
    write_lif(tmp_path / "a.lif", stored, dimensions, [(3, 0), (2, 1), (1, 2)])
    tracemalloc.start()
    window = read_picture(tmp_path / "a.lif", np.s_[:, 500:510, 1190:])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(window, picture[500:510, 1190:])
    assert peak_bytes < picture.nbytes / 4


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("L", "a.png", {}),
        ("L", "a.png", {"transparency": 7}),
        ("LA", "a.png", {}),
        ("RGB", "a.png", {"transparency": (1, 2, 3)}),
        ("RGBA", "a.png", {}),
        ("L", "a.jpg", {}),
        ("RGB", "a.jpg", {"subsampling": 2}),
        ("RGB", "a.jpg", {"progressive": True}),
        ("RGB", "a.jpg", {"keep_rgb": True}),
    ],
)
def test_pixels_of_png_and_jpeg_match_pillow(mode, name, options, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(21, 34, 4), dtype=np.uint8)
    Image.fromarray(pixels).convert(mode).save(tmp_path / name, **options)
    with Image.open(tmp_path / name) as image:
        expected = np.atleast_3d(np.asarray(image.convert(mode.removesuffix("A"))))
    np.testing.assert_array_equal(np.moveaxis(gi.read(tmp_path / name, backend="cpu").data[:, 0], 0, 2), expected)
