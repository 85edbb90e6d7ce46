"""Area that was not sampled counts neither as air nor for its particles."""

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from gpuinvariants.pipeline.sampled_area import compute_union_area, split_polygon
from gpuinvariants.pipeline.unsampled_regions import convert_mask_to_rectangles

SIDE = 1200
MAX_RADIUS = 14
GRAIN_SPACING = 100
ROWS, COLUMNS = np.indices((SIDE, SIDE))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(*[st.integers(0, 9)] * 4), min_size=1, max_size=8))
def test_union_area_equals_the_pixel_count(boxes):
    mask = np.zeros((20, 20), bool)
    for top, left, height, width in boxes:
        mask[top : top + height, left : left + width] = True
    rectangles = np.array([(top, left, top + height, left + width) for top, left, height, width in boxes], float)
    assert compute_union_area(rectangles) == compute_union_area(convert_mask_to_rectangles(mask)) == mask.sum()


def test_concave_polygon_keeps_its_area():
    vertices = np.array([(0, 0), (90, 10), (40, 45), (100, 100), (5, 80)], np.float32)
    assert compute_union_area(split_polygon(vertices)) == pytest.approx(cv2.contourArea(vertices), rel=0.005)


def draw_slide(noise=2.0):
    image = np.full((SIDE, SIDE), 200, np.float32)
    for row in range(GRAIN_SPACING // 2, SIDE, GRAIN_SPACING):
        for column in range(GRAIN_SPACING // 2, SIDE, GRAIN_SPACING):
            cv2.circle(image, (column, row), 10, 90, cv2.FILLED)
    return cv2.GaussianBlur(image, None, 1) + np.random.default_rng(0).normal(0, noise, image.shape)


def draw_bubble(image, distances, radius):
    image[distances < radius] = np.random.default_rng(1).normal(200, 2, image.shape)[distances < radius]
    image[(distances < radius) & (distances > radius - 20)] *= 0.3
    return distances < radius


def draw_fill(image, is_filled, level):
    image[is_filled] = level
    return is_filled


REGIONS = {
    "white background": lambda image: draw_fill(image, COLUMNS >= 400, 255),
    "black background": lambda image: draw_fill(image, (COLUMNS >= 600) & (ROWS >= 500), 0),
    "grey background": lambda image: draw_fill(image, ROWS < 700, 240),
    "bubble at the edge": lambda image: draw_bubble(image, np.hypot(ROWS - 600, COLUMNS - 1500), 1000),
    "bubble in a corner": lambda image: draw_bubble(image, np.hypot(ROWS, COLUMNS), 800),
    "oval bubble": lambda image: draw_bubble(image, np.hypot(ROWS - 600, (COLUMNS - 600) / 1.5), 300),
}


def analyze_image(image, directory, **options):
    write_tiff(directory / "slide.tif", gi.Volume(np.clip(image, 0, 255).astype("u1"), (1, 1, 1)))
    return gi.analyze(directory / "slide.tif", directory / "out", radius=(6, MAX_RADIUS), air_per_mm2=1, **options)


@pytest.mark.parametrize(
    ("region", "options"), [*((region, {}) for region in REGIONS), ("white background", {"tile_voxels": 350**2})]
)
def test_unsampled_region_is_no_air(region, options, tmp_path):
    image = draw_slide()
    is_unsampled = REGIONS[region](image)
    result = analyze_image(image, tmp_path, **options)
    distances = cv2.distanceTransform((~is_unsampled).astype("u1"), cv2.DIST_L2, 5)
    margin = MAX_RADIUS if "background" in region else 0
    expected_area = np.sum(distances[MAX_RADIUS:-MAX_RADIUS, MAX_RADIUS:-MAX_RADIUS] > margin) / 1e6
    assert result.run["area_mm2"] == pytest.approx(expected_area, rel=0.03)
    grain_distances = distances[GRAIN_SPACING // 2 :: GRAIN_SPACING, GRAIN_SPACING // 2 :: GRAIN_SPACING]
    assert np.sum(grain_distances > 2 * MAX_RADIUS) <= result.concentrations[0]["count"] <= np.sum(grain_distances > 0)


@pytest.mark.parametrize("noise", [0, 2])
@pytest.mark.parametrize("vignetting", [0, 0.6])
def test_ordinary_slide_is_sampled_entirely(noise, vignetting, tmp_path):
    illumination = 1 - vignetting * (np.hypot(ROWS - SIDE / 2, COLUMNS - SIDE / 2) / (0.71 * SIDE)) ** 2
    result = analyze_image(draw_slide(noise) * illumination, tmp_path)
    assert result.run["area_mm2"] == pytest.approx((SIDE - 2 * MAX_RADIUS) ** 2 / 1e6)


@pytest.mark.parametrize("options", [{}, {"tile_voxels": 350**2}], ids=str)
def test_gap_of_a_mosaic_is_no_air(options, tmp_path):
    image = draw_slide().astype("u1")
    tiles = [image[row : row + 400, column : column + 400] for row in (0, 400, 800) for column in (0, 400, 800)]
    recorded_tiles = (None if index in (4, 5, 7, 8) else tile for index, tile in enumerate(tiles))
    tifffile.imwrite(tmp_path / "mosaic.tif", recorded_tiles, shape=image.shape, dtype="u1", tile=(400, 400))
    result = gi.analyze(
        tmp_path / "mosaic.tif",
        tmp_path / "out",
        voxel_size=(1, 1, 1),
        radius=(6, MAX_RADIUS),
        air_per_mm2=1,
        **options,
    )
    assert result.run["air_m3"] == pytest.approx(((SIDE - 2 * MAX_RADIUS) ** 2 - 800**2) / 1e6)
    assert result.concentrations[0]["count"] == 5 * 16
