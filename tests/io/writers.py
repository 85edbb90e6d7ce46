"""Minimal files of formats that have no writer among the dependencies."""

import io
import json
import re
import struct
import zlib

import h5py
import numpy as np
import tifffile
from PIL import Image


def _pack_czi_segment(name, data):
    return struct.pack("<16sqq", name, len(data), len(data)) + data


def write_czi(path, tiles):
    """`tiles` are (pixels, {"X": ..., "Y": ..., "Z": ...}, downsampling), with 8-bit grey or RGB pixels."""
    xml = (
        b"<ImageDocument><Metadata><Information><Image><Dimensions><S><Scenes><Scene Index='0'>"
        b"<CenterPosition>1500.5,-200</CenterPosition></Scene></Scenes></S></Dimensions></Image></Information>"
        b"<Scaling><Items><Distance Id='X'><Value>5e-7</Value></Distance>"
        b"<Distance Id='Y'><Value>5e-7</Value></Distance></Items></Scaling></Metadata></ImageDocument>"
    )
    header_size = 544
    body = _pack_czi_segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml)
    entries = []
    for number, (pixels, start, downsampling) in enumerate(tiles):
        sizes = {"X": pixels.shape[1], "Y": pixels.shape[0]}
        coordinates = {"X": 0, "Y": 0, "C": 0, "Z": 0, "S": 0} | start | ({"M": number} if downsampling == 1 else {})
        pixel_type = 3 if pixels.ndim == 3 else 0
        entry = struct.pack(
            "<2siqiiB5xi", b"DV", pixel_type, header_size + len(body), 0, 0, 2 * (downsampling > 1), len(coordinates)
        )
        for axis, coordinate in coordinates.items():
            size = sizes[axis] * downsampling if axis in sizes else 1
            entry += struct.pack("<4siifi", axis.encode(), coordinate, size, 0, sizes.get(axis, 1))
        entries.append(entry)
        data = (pixels[..., ::-1] if pixels.ndim == 3 else pixels).tobytes()
        body += _pack_czi_segment(
            b"ZISRAWSUBBLOCK", (struct.pack("<iiq", 0, 0, len(data)) + entry).ljust(256, b"\0") + data
        )
    directory = _pack_czi_segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    header = struct.pack("<ii40xiqqiq", 1, 0, 0, header_size + len(body), header_size, 0, 0).ljust(512, b"\0")
    path.write_bytes(_pack_czi_segment(b"ZISRAWFILE", header) + body + directory)


def write_ndpi(path, pages):
    """`pages` are (RGB pixels, magnification, z in nm). Each is one JPEG with an index of its restart markers."""
    contents = bytearray(b"II*\0" + bytes(8))
    link_offset = 4
    for pixels, magnification, z in pages:
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG", subsampling=0, restart_marker_blocks=4)
        jpeg = buffer.getvalue()
        interval_starts = [jpeg.index(b"\xff\xda") + 14, *(m.end() for m in re.finditer(rb"\xff[\xd0-\xd7]", jpeg))]
        height, width, _ = pixels.shape
        resolution = (5, [1000 * abs(magnification), 1])
        tags = {256: (4, [width]), 257: (4, [height]), 258: (3, [8, 8, 8]), 259: (3, [7]), 262: (3, [6])}
        tags |= {271: (2, list(b"Hamamatsu\0")), 273: (4, [len(contents)]), 277: (3, [3]), 278: (4, [height])}
        tags |= {279: (4, [len(jpeg)]), 282: resolution, 283: resolution, 296: (3, [3]), 530: (3, [1, 1])}
        tags |= {65420: (4, [1]), 65421: (11, [magnification]), 65422: (9, [-2000]), 65423: (9, [5000])}
        tags |= {65424: (9, [z])} | ({65426: (4, interval_starts)} if magnification > 0 else {})
        contents += jpeg
        entries = b""
        for code, (kind, values) in tags.items():
            data = struct.pack(f"<{len(values)}{ {2: 'B', 3: 'H', 9: 'i', 11: 'f'}.get(kind, 'I') }", *values)
            entries += struct.pack("<HHI", code, kind, 1 if kind == 5 else len(values))
            entries += data.ljust(4, b"\0") if len(data) <= 4 else struct.pack("<I", len(contents))
            contents += data
        struct.pack_into("<Q", contents, link_offset, len(contents))
        contents += struct.pack("<H", len(tags)) + entries
        link_offset = len(contents)
        contents += bytes(8 + 4 * len(tags))  # the link, and the high bytes of each value
    path.write_bytes(contents)


def write_lif(path, data, dimensions, channels, attachment=""):
    """`dimensions` are (id, size, length in m, stride), and `channels` are (tag, offset)."""
    dimension_xml = "".join(
        f'<DimensionDescription DimID="{axis}" NumberOfElements="{size}" Origin="0" '
        f'Length="{length}" Unit="m" BytesInc="{stride}" BitInc="0"/>'
        for axis, size, length, stride in dimensions
    )
    channel_xml = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="{tag}" Resolution="{8 * data.itemsize}" '
        'NameOfMeasuredQuantity="" Min="0" Max="255" Unit="" LUTName="Gray" IsLUTInverted="0" '
        f'BytesInc="{offset}" BitInc="0"/>'
        for tag, offset in channels
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Children><Element Name="series"><Data><Image>'
        f"<ImageDescription><Channels>{channel_xml}</Channels><Dimensions>{dimension_xml}</Dimensions>"
        f'</ImageDescription>{attachment}</Image></Data><Memory Size="{data.nbytes}" MemoryBlockID="MemBlock_1"/>'
        "</Element></Children></Element></LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 34, 0x2A, data.nbytes, 0x2A, 10) + "MemBlock_1".encode("utf-16-le")
    path.write_bytes(header + block + data.tobytes())


def write_imaris(path, data, extents):
    """`data` is (time, channel, z, y, x), and `extents` are the (minimum, maximum) of x, y and z in nm."""

    def set_attributes(group, **values):
        group.attrs.update({name: np.frombuffer(str(value).encode(), "S1") for name, value in values.items()})

    with h5py.File(path, "w") as file:
        for level, step in enumerate((1, 2)):
            for time_index, channel in np.ndindex(data.shape[:2]):
                group = file.create_group(f"DataSet/ResolutionLevel {level}/TimePoint {time_index}/Channel {channel}")
                volume = data[time_index, channel, :, ::step, ::step]
                group["Data"] = np.pad(volume, (0, 5))
                set_attributes(
                    group, **dict(zip(("ImageSizeZ", "ImageSizeY", "ImageSizeX"), volume.shape, strict=True))
                )
        image = file.create_group("DataSetInfo/Image")
        for axis, (minimum, maximum) in enumerate(extents):
            set_attributes(image, Unit="nm", **{f"ExtMin{axis}": minimum, f"ExtMax{axis}": maximum})


def write_micromanager(path, planes, summary, plane_metadata):
    """`planes` maps (channel, z, time, position) to pixels."""
    with tifffile.TiffWriter(path) as file:
        file.filehandle.write(bytes(2000))  # for the summary
        for pixels in planes.values():
            file.write(pixels, metadata=None, extratags=[(51123, "s", 0, json.dumps(plane_metadata), False)])
    with tifffile.TiffFile(path) as file:
        rows = [(*key, page.offset) for key, page in zip(planes, file.pages, strict=True)]
    text = json.dumps({"MicroManagerVersion": "2.0.1", "Frames": 1} | summary).encode()
    with path.open("r+b") as file:
        index_offset = file.seek(0, 2)
        file.write(struct.pack("<II", 3453623, len(rows)) + np.array(rows, "<u4").tobytes())
        file.seek(8)
        file.write(struct.pack("<8I", 54773648, index_offset, 483765892, 0, 99384722, 0, 2355492, len(text)) + text)


def write_grey_png(path, shape, bit_depth, scanlines):
    header = struct.pack(">IIBBBBB", shape[1], shape[0], bit_depth, 0, 0, 0, 0)
    contents = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(scanlines), b"IEND"):
        contents += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(contents)
