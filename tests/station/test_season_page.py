import itertools
import os
import shutil

import pytest

import gpuinvariants as gi
from tests.station.results import write_synthetic_result

OFFLINE_BROWSER_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
LABEL_BOUNDS_SCRIPT = """labels => labels.map(label => label.getBoundingClientRect())
    .filter(bounds => bounds.width).map(bounds => [bounds.left, bounds.right])"""


def test_dates_do_not_overlap_at_any_width(tmp_path):
    sync_api = pytest.importorskip("playwright.sync_api")
    browser_path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if not browser_path:
        pytest.skip("no chromium on PATH: install it, or set CHROMIUM")
    with sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path, args=OFFLINE_BROWSER_FLAGS).new_page()
        for day_count in (2, 13, 39, 170, 365, 700):
            root = tmp_path / str(day_count)
            for day in {0, day_count // 2, day_count - 1}:
                write_synthetic_result(root / "results", -24 * day, {"<b>Cupressaceae/Taxaceae": 4}, hour_count=24)
            gi.season(root / "results", root / "out")
            page.goto((root / "out/season.html").as_uri())
            assert page.locator(".rows b").first.inner_text() == "<b>Cupressaceae/Taxaceae"
            for width in (390, 601, 1001, 1366):
                page.set_viewport_size({"width": width, "height": 800})
                bounds = page.locator(".axis").first.locator("span").evaluate_all(LABEL_BOUNDS_SCRIPT)
                assert len(bounds) >= 2
                assert all(left[1] < right[0] for left, right in itertools.pairwise(bounds)), (day_count, width)
                assert page.evaluate("document.documentElement.scrollWidth") == width
