"""The files in the data directory's inputs/, whose README gives the expected results."""

import numpy as np
import pytest

import gpuinvariants as gi
from tests.compare import read_csv_rows

CONFOCAL = "--mode confocal --radius 3,9"


@pytest.mark.parametrize(
    ("arguments", "particle_count", "expected"),
    [
        (f"tl.tif --masks tl_masks.tif --time 1 {CONFOCAL}", 2, {"y_um": 18.5}),
        (f"mm/acq_MMStack_Pos0.ome.tif --masks mm_masks.tif {CONFOCAL}", 2, {"mask_volume_um3": 895.25}),
        (f"mm/acq_MMStack_Pos1.ome.tif {CONFOCAL}", 1, {"x_um": 17.5}),
        (f"mm {CONFOCAL}", 3, {}),
        (f"export --images-are planes --channel 0 --voxel-size 1,0.5,0.5 {CONFOCAL}", 2, {}),
        (f"a3.tif --masks a3_masks.tif {CONFOCAL}", 2, {}),
        (f"nuclei.ims --channel 0 {CONFOCAL}", 2, {}),
        (f"a.tif --masks bin.tif {CONFOCAL}", 2, {}),
        ("img2d.png --masks mask_palette.png --pixels", 2, {"mask_label": 1}),
    ],
)
def test_analyze_gives_the_expected_particles(
    arguments, particle_count, expected, data_directory, run_cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(data_directory / "inputs")
    run_cli("analyze", *arguments.split(), "--backend", "cpu", "--out", tmp_path / "result")
    rows = read_csv_rows(tmp_path / "result/particles.csv")
    assert len(rows) == particle_count
    assert {column: float(rows[0][column]) for column in expected} == pytest.approx(expected, abs=0.1)


def test_pixels_have_the_expected_values(data_directory):
    def read_data(name, **options):
        return gi.read(data_directory / "inputs" / name, backend="cpu", **options).data

    np.testing.assert_allclose(np.median(read_data("c_YCbCr.tif"), axis=(1, 2, 3)), (21, 10, 234), atol=2)
    assert read_data("miw.tif")[0, 0, 0, 0] == 21
    upright = read_data("exif3.jpg")[0, 0]
    np.testing.assert_allclose(np.argwhere(upright > 100).mean(axis=0), (44, 59), atol=0.5)
    assert read_data("planes4.tif", axes="ZYX").shape == (1, 4, 50, 70)
    assert read_data("yxc2.tif", axes="YXC").shape == (2, 1, 50, 70)
    slide = gi.image_info(data_directory / "inputs/slide.svs")
    assert (slide["images"], slide["voxel_size_um"]) == (1, [None, 0.499, 0.499])
