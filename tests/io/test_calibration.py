import numpy as np
import pytest
import tifffile
from scipy import constants

import gpuinvariants as gi
from gpuinvariants.io.formats.units import convert_to_micrometres
from gpuinvariants.io.images import open_image
from gpuinvariants.pipeline.fields import find_fields
from tests.io.writers import write_imaris, write_lif, write_micromanager

DATA = np.random.default_rng(0).integers(0, 255, (2, 6, 20, 24), np.uint8)
METRES_BY_UNIT = {
    "Mm": constants.mega,
    "mm": constants.milli,
    "Pm": constants.peta,
    "pm": constants.pico,
    "dam": constants.deka,
    "dm": constants.deci,
    "\N{MICRO SIGN}m": constants.micro,
    "\N{GREEK SMALL LETTER MU}m": constants.micro,
    "Microns": constants.micro,
    "\\u00B5m": constants.micro,
    "\N{ANGSTROM SIGN}": constants.angstrom,
    "thou": constants.mil,
    "li": constants.inch / 12,
    "pt": constants.point,
    "foot": constants.foot,
    "yd": constants.yard,
    "mi": constants.mile,
    "ua": constants.au,
    "ly": constants.light_year,
    "pc": constants.parsec,
    "femtometer": constants.femto,
}


def get_stage_position(path, **options):
    with open_image([path], gi.Reading(**options)) as image:
        return image.stage_position


def test_length_units_match_scipy():
    metres = {unit: convert_to_micrometres(1, unit) / 1e6 for unit in METRES_BY_UNIT}
    assert metres == pytest.approx(METRES_BY_UNIT, rel=1e-9, abs=0)
    assert {convert_to_micrometres(1, unit) for unit in ("pixel", "reference frame", "ms", "", None)} == {None}


@pytest.mark.parametrize(
    ("unit", "resolution", "tag_unit", "expected"),
    [
        ("inch", 72, "none", None),
        ("inch", 300, "inch", None),
        ("cm", 300 / 2.54, "centimeter", None),
        ("inch", 50800, "inch", 0.5),
        ("cm", 20, "centimeter", 500),
        ("um", 20000, "centimeter", 0.5),
        ("um", 2, "centimeter", 0.5),
    ],
)
def test_imagej_unit_and_resolution_tag(unit, resolution, tag_unit, expected, tmp_path):
    description = f"ImageJ=1.54\nunit={unit}\n"
    options = {"resolution": (resolution, resolution), "resolutionunit": tag_unit}
    tifffile.imwrite(tmp_path / "a.tif", DATA[0, 0], description=description, metadata=None, **options)
    assert gi.image_info(tmp_path / "a.tif")["voxel_size_um"] == [None, expected, expected]


def test_imaris_has_no_padding_and_a_voxel_size(tmp_path):
    frames = np.stack([DATA, DATA[::-1]])
    write_imaris(tmp_path / "a.ims", frames, [(1000, 7000), (-5000, 5000), (0, 12000)])
    with open_image([tmp_path / "a.ims"], gi.Reading(time=1)) as image:
        np.testing.assert_array_equal(image.read_pixels(), frames[1])
        np.testing.assert_array_equal(image.get_levels()[0].read_pixels(), frames[1, ..., ::2, ::2])
        assert (image.voxel_size, image.scene_count, image.stage_position) == ((2, 0.5, 0.25), 1, (0, 4))


def test_micromanager_file_is_its_own_position(tmp_path):
    summary = {"Slices": 6, "Positions": 2, "PixelSize_um": 0, "z-step_um": -2}
    for name, position, planes in (("Pos0", 0, range(6)), ("Pos1", 1, range(4)), ("Pos1_1", 1, range(4, 6))):
        write_micromanager(
            tmp_path / f"a_MMStack_{name}.ome.tif",
            {(0, z, 0, position): DATA[position, z] for z in planes},
            summary,
            {"PixelSizeUm": 0.5, "XPositionUm": 100 * position, "YPositionUm": -7},
        )
    fields = find_fields(tmp_path, gi.Reading())
    assert [field.name for field in fields] == ["a_MMStack_Pos0", "a_MMStack_Pos1"]
    for position, field in enumerate(fields):
        with open_image(field.paths, field.reading) as image:
            np.testing.assert_array_equal(image.read_pixels()[0], DATA[position])
            assert (image.voxel_size, image.stage_position) == ((2, 0.5, 0.5), (-7, 100 * position))
    np.testing.assert_array_equal(gi.read(tmp_path, scene=1, backend="cpu").grey, DATA[1])
    (tmp_path / "a_MMStack_Pos1_1.ome.tif").unlink()
    with pytest.raises(gi.InputError, match="missing"):
        gi.read(fields[1].paths[0])


def test_file_of_an_ome_set_is_its_own_image(tmp_path):
    images = "".join(
        f'<Image ID="Image:{number}"><Pixels DimensionOrder="XYZCT" Type="uint8" SizeX="24" SizeY="20" SizeZ="1" '
        f'SizeC="1" SizeT="1" PhysicalSizeX="{number + 1}"><TiffData IFD="0"><UUID FileName="p{number}.ome.tif">'
        f'urn:uuid:{number}</UUID></TiffData><Plane TheZ="0" TheC="0" TheT="0" PositionX="{number}" '
        'PositionXUnit="mm" PositionY="-3"/></Pixels></Image>'
        for number in range(3)
    )
    for number in (1, 2):  # the first file is missing
        xml = f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{number}">{images}</OME>'
        tifffile.imwrite(tmp_path / f"p{number}.ome.tif", DATA[0, number], description=xml, metadata=None)
    for number, field in zip((1, 2), find_fields(tmp_path, gi.Reading(), "fields"), strict=True):
        with open_image(field.paths, field.reading) as image:
            np.testing.assert_array_equal(image.read_pixels()[0, 0], DATA[0, number])
            assert (image.voxel_size[2], image.stage_position) == (number + 1, (-3, 1000 * number))


def test_stage_position_is_the_centre_of_the_image(tmp_path):
    metadata = {"unit": "um", "xorigin": -200, "yorigin": 20}
    tifffile.imwrite(tmp_path / "a.tif", DATA[0, 0], imagej=True, resolution=(2, 2), metadata=metadata)
    assert get_stage_position(tmp_path / "a.tif") == (-5, 106)

    group = pytest.importorskip("zarr").open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    group.create_array("0", data=DATA[0, 0])
    transforms = [{"type": "scale", "scale": [500, 500]}, {"type": "translation", "translation": [250, -9750]}]
    axes = [{"name": name, "type": "space", "unit": "nanometer"} for name in "yx"]
    group.attrs["multiscales"] = [{"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": transforms}]}]
    assert get_stage_position(tmp_path / "a.zarr") == (5, -4)

    pytest.importorskip("liffile")
    tiles = (
        '<Attachment Name="TileScanInfo"><Tile PosX="0.01" PosY="0.02"/><Tile PosX="0.03" PosY="0.02"/></Attachment>'
    )
    write_lif(tmp_path / "a.lif", DATA[:, 0], [(1, 24, 1, 1), (2, 20, 1, 24), (10, 2, 1, 480)], [(0, 0)], tiles)
    assert get_stage_position(tmp_path / "a.lif", scene=1) == (20000, 30000)
