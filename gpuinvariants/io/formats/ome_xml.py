"""What an OME-XML `Pixels` element states about an image."""

from xml.etree.ElementTree import Element, ParseError, fromstring

from gpuinvariants.io.formats.source import StagePosition
from gpuinvariants.io.formats.units import convert_coordinate, convert_to_micrometres
from gpuinvariants.types import VoxelSize


def parse_ome_pixels(xml: str | None) -> list[Element]:
    """Return the element of each image. tifffile reads a file with damaged XML as a plain TIFF, which has none."""
    try:
        return fromstring(xml).findall("{*}Image/{*}Pixels") if xml else []
    except ParseError:
        return []


def read_ome_voxel_size(pixels: Element) -> VoxelSize:
    z, y, x = (
        convert_to_micrometres(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "ZYX"
    )
    return z, y, x


def read_ome_position(pixels: Element) -> StagePosition | None:
    """The schema's default unit is "reference frame", under which writers store micrometres."""
    plane = pixels.find("{*}Plane[@PositionX]")
    if plane is None:
        return None
    y, x = (
        convert_coordinate(
            plane.get(f"Position{axis}"), plane.get(f"Position{axis}Unit", "µm").replace("reference frame", "µm")
        )
        for axis in "YX"
    )
    return None if y is None or x is None else (y, x)


def list_ome_files(pixels: Element) -> set[str]:
    """Return the names of the files that hold the planes. It may be empty if that is the file with the XML."""
    return {element.attrib["FileName"] for element in pixels.iterfind("{*}TiffData/{*}UUID[@FileName]")}
