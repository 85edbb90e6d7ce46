"""The review page with 50,000 particles in Chromium, and the tiles of a gigapixel scan."""

import itertools
import shutil

import imagecodecs
import numpy as np
import pytest
import tifffile

import gpuinvariants as gi
from benchmarks.references import Baseline, make_startup_baseline
from gpuinvariants.io.images import open_image
from gpuinvariants.io.labels import read_labels, write_labels
from gpuinvariants.labeling.field_images import TILE_SIZE, FieldImage
from tests.labeling.browsers import launch_browser
from tests.labeling.review_page import open_page, wait_until
from tests.labeling.server_process import run_server

GRID_STEP = 14  # pixels between particles
GRID_SIZE = 50  # particles along each side of a field
IMAGES_ARE_SHOWN = """() => new Promise(function check(resolve) {
    const images = [...document.querySelectorAll("figure img")].slice(0, 20);
    if (images.length > 0 && images.every((image) => image.naturalWidth > 0)) resolve(true);
    else requestAnimationFrame(() => check(resolve));
})"""
KEY_IS_SAVED = """() => new Promise(function check(resolve) {
    if (document.querySelector("#save-state").textContent !== "Saving…") requestAnimationFrame(() => resolve(true));
    else setTimeout(check, 1, resolve);
})"""
FRAME_IS_DRAWN = "() => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve, 0, true)))"


@pytest.fixture(scope="module")
def large_result(tmp_path_factory, is_small_run):
    """Twenty fields of 2,500 small discs, of which every second one has a label."""
    root = tmp_path_factory.mktemp("review")
    grid_size, field_count = (8, 1) if is_small_run else (GRID_SIZE, 20)
    y, x = np.indices((grid_size * GRID_STEP,) * 2)
    is_disc = np.hypot(y % GRID_STEP - 6.5, x % GRID_STEP - 6.5) < 5
    labels = is_disc * (y // GRID_STEP * grid_size + x // GRID_STEP + 1)
    rng = np.random.default_rng(0)
    for name in ("fields", "masks"):
        (root / name).mkdir()
    for index in range(field_count):
        tifffile.imwrite(root / f"fields/{index}.tif", rng.poisson(180 - 90 * is_disc).astype(np.uint8))
        tifffile.imwrite(root / f"masks/{index}.tif", labels.astype(np.uint16))
    result = gi.analyze(root / "fields", root / "result", masks=root / "masks", images_are="fields", pixels=True)
    write_labels(result.folder, {index: f"Taxon {index % 24}" for index in range(0, result.run["particles"], 2)})
    with run_server(result.folder) as server:  # updates the counts
        wait_until(lambda: b'"recount":{"state":"finished"' in server.send_request(route="updates/1")[1])
    yield result.folder
    shutil.rmtree(root)


@pytest.fixture(scope="module")
def open_tab():
    with launch_browser("chromium") as open_tab:
        yield open_tab


def make_frame_baseline(page):
    return Baseline("the browser's next frame", lambda: page.evaluate(FRAME_IS_DRAWN))


def test_start_of_the_server(time_workload, large_result):
    def start_server():
        with run_server(large_result) as server:
            return server.url

    time_workload(
        "`label`, 50,000 particles: until it prints its address",
        start_server,
        lambda url: "127.0.0.1" in url,
        reference=make_startup_baseline(large_result),
    )


def test_page_load(time_workload, large_result, open_tab):
    with run_server(large_result) as server, open_page(open_tab, server.url) as page:

        def load_page():
            page.reload()
            return page.evaluate(IMAGES_ARE_SHOWN)

        time_workload(
            "The review page, 50,000 particles: until it shows thumbnails",
            load_page,
            bool,
            reference=make_frame_baseline(page),
        )
        page.wait_until_loaded()


@pytest.mark.parametrize(
    ("outcome", "script"), [("drawn", FRAME_IS_DRAWN), ("on disk", KEY_IS_SAVED)], ids=["drawn", "saved"]
)
def test_key_press(time_workload, large_result, open_tab, outcome, script):
    with run_server(large_result) as server, open_page(open_tab, server.url) as page:
        page.evaluate(IMAGES_ARE_SHOWN)
        initial_count = len(read_labels(large_result))
        press_counter = itertools.count(1)

        def press_digit():
            page.press_key("1")
            next(press_counter)
            return page.evaluate(script)

        time_workload(
            f"The review page, 50,000 particles: from a key until its label is {outcome}",
            press_digit,
            bool,
            reference=make_frame_baseline(page),
            rounds=20,
        )
        page.wait_until_counted()
        assert len(read_labels(large_result)) == initial_count + next(press_counter) - 1


def test_tiles_of_a_scan(time_workload, tmp_path, is_small_run):
    size = 2048 if is_small_run else 32768
    block = np.random.default_rng(0).integers(100, 110, (TILE_SIZE, TILE_SIZE), dtype=np.uint8)
    with tifffile.TiffWriter(tmp_path / "scan.tif", bigtiff=True) as writer:
        for level, level_size in enumerate((size, size // 4, size // 16, size // 64)[: 2 if is_small_run else 4]):
            writer.write(
                itertools.repeat(block, (level_size // TILE_SIZE) ** 2),
                shape=(level_size, level_size),
                dtype=np.uint8,
                tile=block.shape,
                compression="jpeg",
                **({"subfiletype": 1} if level else {"subifds": 1 if is_small_run else 3}),
            )

    def zoom_in():
        with open_image([tmp_path / "scan.tif"], gi.Reading()) as file:
            image = FieldImage(file, is_confocal=False)
            return [image.get_tile(None, 2**level, 0, 0) for level in reversed(range(level_count))]

    jpeg_tile = imagecodecs.jpeg8_encode(block)
    level_count = (size // TILE_SIZE).bit_length()
    time_workload(
        "A tile of a gigapixel scan with a pyramid, at each zoom level",
        zoom_in,
        lambda tiles: all(tile.shape == block.shape for tile in tiles),
        reference=Baseline(
            "decoding one JPEG tile", lambda: [imagecodecs.jpeg8_decode(jpeg_tile) for _ in range(level_count)]
        ),
        each=level_count,
    )
