"""Draws the pictures of the docs, all from simulated data: `make pictures`. Prints the corrections' errors too."""

import io
import shutil
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import sync_playwright
from scipy import ndimage, signal
from scipy.spatial.transform import Rotation

import gpuinvariants as gi
from gpuinvariants.labeling.server import ReviewServer
from gpuinvariants.labeling.session import open_review_session
from tests.compare import compute_relative_error
from tests.correct import faults
from tests.station import results

OUTPUT_DIRECTORY = Path(__file__).parent
RENDER_WAIT_MS = 6000
CELL_SIZE = 220


def to_grey_image(image, range_reference=None):
    low, high = np.quantile(image if range_reference is None else range_reference, [0.001, 0.999])
    return Image.fromarray(np.clip((image - low) * 235 / (high - low) + 10, 0, 255).astype("u1")).resize(
        (CELL_SIZE, CELL_SIZE)
    )


def save_contact_sheet(name, rows):
    """Rows of (caption, picture)."""
    page = Image.new("RGB", (sum(picture.width + 6 for _, picture in rows[0]), len(rows) * (CELL_SIZE + 28)), "white")
    for row, cells in enumerate(rows):
        offset = 3
        top = row * (CELL_SIZE + 28)
        for caption, picture in cells:
            page.paste(picture, (offset, top + 24))
            ImageDraw.Draw(page).text((offset, top + 4), caption, "black", font_size=15)
            offset += picture.width + 6
    page.save(OUTPUT_DIRECTORY / f"{name}.jpg", quality=82)


def draw_corrections():
    clean = gi.simulate_stack(8, grains=7, dust_particles=0, shape=(20, 560, 560))[0]
    response, dark, _ = faults.simulate_camera((560, 560), seed=3)
    fluorescence = faults.simulate_fluorescence((12, 200, 200))
    cases = {}
    degraded = faults.apply_camera(clean, response, dark)
    flat = gi.FlatField.from_blank(faults.simulate_blank(response, dark), gi.Volume(dark))
    cases["Flat field"] = degraded, flat.apply(degraded), clean.grey
    others = [gi.simulate_stack(seed, grains=4, shape=clean.shape)[0] for seed in range(12)]
    estimate = gi.FlatField.estimated((faults.apply_camera(other, response, dark) for other in others), gi.Volume(dark))
    cases["Estimated flat field"] = degraded, estimate.apply(degraded), gi.remove_background(clean, 20).grey
    shadowed = replace(clean, data=clean.grey * faults.simulate_shadows((560, 560)))
    cases["Background"] = shadowed, gi.remove_background(shadowed, 20), gi.remove_background(clean, 20).grey
    frames = [gi.Volume(np.random.default_rng(seed).poisson(fluorescence) / 2.5 + 100) for seed in range(6)]
    cases["Photons"] = frames[0], gi.Camera.calibrated(frames).photons(frames[0]), 2.5 * (frames[0].grey - 100)
    for bleaching, remaining in (("uniform", 0.8), ("nonuniform", np.linspace(0.55, 0.95, 200))):
        series = faults.simulate_exposures(fluorescence, (1, 0.3 * remaining, 0.1 * remaining**2))
        cases[f"Exposures, {bleaching}"] = (
            series[0],
            gi.merge_exposures(series, bleaching=bleaching, offset=20),
            fluorescence + 20,
        )
    phases = gi.split_phases(
        faults.simulate_structured_illumination(
            fluorescence, 8 * ndimage.gaussian_filter(fluorescence, (0, 20, 20)), 3
        ),
        3,
    )
    cases["Structured light"] = phases[0], gi.optical_section(phases), fluorescence
    grain = gi.Volume(ndimage.gaussian_filter(gi.simulate_confocal_grain("Ambrosia").grey * 1.0, 1.2), (0.4, 0.2, 0.2))
    psf = gi.model_psf(grain, 1.2, 0.52, 1.33)
    padded = np.pad(grain.grey, [(n // 2, n // 2) for n in psf.shape], "symmetric")
    blurred = replace(grain, data=signal.fftconvolve(padded, psf.grey, "valid"))
    cases["Deconvolution"] = blurred, gi.deconvolve(blurred, psf), grain.grey

    cells = []
    for name, (before, after, truth) in cases.items():
        shading = "lat field" in name or name == "Background"
        middle = len(truth) // 2
        pair = [image.grey * (truth.mean() / image.grey.mean() if shading else 1) for image in (before, after)]
        print(f"| {name} |", " | ".join(f"{100 * compute_relative_error(image, truth):.1f} %" for image in pair), "|")
        cells += [
            (text, to_grey_image(image[middle], truth[middle]))
            for text, image in zip((name, "corrected"), pair, strict=True)
        ]
    save_contact_sheet("corrections", [cells[index : index + 4] for index in range(0, len(cells), 4)])


def draw_invariants():
    def simulate_isotropic_grain(taxon):
        volume = gi.simulate_confocal_grain(taxon, 1)
        return ndimage.zoom(volume.grey * 1.0, (2, 1, 1), order=1)

    original = simulate_isotropic_grain("Corylus")
    rotation = Rotation.random(rng=4).as_matrix()
    middle = np.array(original.shape) / 2
    objects = {
        "A grain": original,
        "turned": ndimage.affine_transform(original, rotation, middle - rotation @ middle, mode="nearest"),
    }
    volumes = {
        name: gi.Volume(data, (0.4, 0.4, 0.4))
        for name, data in (objects | {"another taxon": simulate_isotropic_grain("Apiaceae")}).items()
    }
    cells = [(name, to_grey_image(volume.grey[len(volume.grey) // 2])) for name, volume in volumes.items()]
    plot = Image.new("RGB", (2 * CELL_SIZE, CELL_SIZE), "#f4f6f8")
    for volume, colour, width in zip(volumes.values(), ("#9cc7ff", "#12305e", "#d9730d"), (6, 1, 2), strict=True):
        values = abs(gi.describe(volume, gi.locate(volume, "confocal"), "three-point")[0, 25:65])
        ImageDraw.Draw(plot).line(
            [(11 * index + 5, CELL_SIZE - 8 - 140 * np.sqrt(value)) for index, value in enumerate(values)],
            colour,
            width,
        )
    save_contact_sheet("invariants", [[*cells, ("40 band products: light blue, dark blue, orange", plot)]])


def save_screenshot(page, name, **options):
    Image.open(io.BytesIO(page.screenshot(**options))).convert("RGB").save(OUTPUT_DIRECTORY / f"{name}.jpg", quality=78)


def draw_page_section(page, name, url, height, selector="body"):
    page.set_viewport_size({"width": 1150, "height": height})
    page.goto(url)
    page.wait_for_load_state("networkidle")
    top = page.locator(selector).first.bounding_box()["y"]
    save_screenshot(page, name, full_page=True, clip={"x": 0, "y": top, "width": 1150, "height": height})


def draw_result_pages(result, page):
    draw_page_section(page, "result", (result / "report.html").as_uri(), 874, ".legend")
    with open_review_session(result) as session, ReviewServer(session, 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.set_viewport_size({"width": 1366, "height": 768})
        page.goto(server.url)
        page.wait_for_selector(".current")
        page.select_option("[name=grouping]", "none")
        page.keyboard.press("End")
        page.keyboard.press("Shift+ArrowUp")
        page.keyboard.press("Space")
        page.keyboard.press("ArrowUp")
        page.wait_for_timeout(RENDER_WAIT_MS)
        save_screenshot(page, "label")
        page.click("#show-fields")
        page.wait_for_timeout(RENDER_WAIT_MS)
        save_screenshot(page, "field")
        server.shutdown()


def draw_pages(root, page):
    draw_result_pages(gi.demo(root / "demo").folder, page)
    results.write_spring_results(root / "results")
    gi.season(root / "results", root / "season", timezone="Europe/Berlin")
    draw_page_section(page, "season", (root / "season/season.html").as_uri(), 960)
    for taxon in ("Alnus", "Ambrosia", "Corylus"):
        shutil.copytree(root / "demo/grains" / taxon, root / "three" / taxon)
    model = gi.train(root / "three", kind=gi.Saco(exemplars=120))
    gi.explain(model, root / "why.html", root / "three/Corylus/grain_000.tif")
    (root / "why.html").write_text((root / "why.html").read_text("utf-8").replace(f"{root}/three/", ""), "utf-8")
    draw_page_section(page, "exemplars", (root / "why.html").as_uri(), 730)


if __name__ == "__main__":
    draw_corrections()
    draw_invariants()
    with tempfile.TemporaryDirectory() as temporary_directory, sync_playwright() as playwright:
        browser_arguments = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        draw_pages(
            Path(temporary_directory),
            playwright.chromium.launch(executable_path=shutil.which("chromium"), args=browser_arguments).new_page(),
        )
