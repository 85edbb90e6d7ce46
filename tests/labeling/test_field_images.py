"""Tiles, and the all-in-focus pictures of the page and the report."""

import base64
import re

import cv2
import numpy as np
import pytest
import tifffile

import gpuinvariants as gi
from gpuinvariants.io.images import open_image
from gpuinvariants.labeling import field_images
from gpuinvariants.report.focus_stacking import blend_layers


def create_texture(shape, sigma):
    noise = cv2.GaussianBlur(np.random.default_rng(0).random(shape, np.float32), (0, 0), sigma)
    return cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)


@pytest.mark.parametrize("has_pyramid", [False, True])
def test_tiles_of_every_level_show_the_reduced_image(tmp_path, monkeypatch, has_pyramid):
    monkeypatch.setattr(field_images, "TILE_SIZE", 16)
    pixels = create_texture((608, 992, 3), sigma=12)
    with tifffile.TiffWriter(tmp_path / "scan.tif") as writer:
        options = {"tile": (128, 128), "compression": "zlib", "photometric": "rgb"}
        writer.write(pixels, subifds=int(has_pyramid), **options)
        if has_pyramid:  # inverted, to show where it is used
            writer.write(255 - cv2.resize(pixels, (248, 152), interpolation=cv2.INTER_AREA), subfiletype=1, **options)
    with open_image([tmp_path / "scan.tif"], gi.Reading()) as file:
        image = field_images.FieldImage(file, is_confocal=False)
        for factor in (1, 2, 4, 32):
            expected = cv2.resize(pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
            if has_pyramid and factor >= 4:
                expected = 255 - expected
            row, column = ((size - 1) // 16 for size in expected.shape[:2])
            difference = image.get_tile(None, factor, row, column).astype(int) - expected[16 * row :, 16 * column :]
            assert np.abs(difference).mean() < (1 if factor < 32 else 4)


@pytest.mark.parametrize(("dtype", "gain"), [(np.uint8, 1), (np.uint16, 257), (np.float32, 1e-6)])
def test_blend_takes_each_part_from_its_sharp_layer(dtype, gain):
    texture = create_texture((64, 128), sigma=1.5)
    layers = [cv2.GaussianBlur(texture, (0, 0), 4) for _ in range(3)]
    layers[0][:, :64] = texture[:, :64]
    layers[2][:, 64:] = texture[:, 64:]
    blended = blend_layers((layer * float(gain)).astype(dtype) for layer in layers)
    assert np.abs(blended / gain - texture).mean() < 1


def test_report_shows_the_missed_grains_of_a_real_slide(data_directory, tmp_path):
    planes = data_directory / "fields/bci/planes"
    settings = {"images_are": "planes", "mode": "transmitted", "voxel_size": (2, 0.25, 0.25), "radius": (6, 19)}
    report = (gi.analyze(planes, tmp_path / "result", **settings).folder / "report.html").read_text("utf-8")
    assert 'class="legend"' in report
    assert re.search(r'<rect width="200.0" height="5"/>\s*<text[^>]*>50 µm<', report)
    jpeg = base64.b64decode(re.search(r'base64,([^"]+)"', report)[1])
    picture = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)

    def extract_detail(image, y, x):
        window = image[max(y - 35, 0) : y + 35, x - 35 : x + 35].astype(np.float32)
        return (window - cv2.GaussianBlur(window, (0, 0), 4)).ravel()

    for name, y, x in (("plane_23", 253, 268), ("plane_5", 19, 284)):  # from grains.csv
        plane = cv2.imread(planes / f"{name}.png", cv2.IMREAD_GRAYSCALE)
        assert np.corrcoef(extract_detail(picture, y, x), extract_detail(plane, y, x))[0, 1] > 0.4
