"""An image's contrast against its local background, at halved resolutions."""

from gpuinvariants.types import FloatArray

from .loader import allocate, launch_threads


def filter_medians(planes: FloatArray, radius: int) -> FloatArray:
    _, height, width = planes.shape
    for length, stride in ((width, 1), (height, width)):
        medians = allocate(planes.shape)
        launch_threads(
            "contrast.filter_axis_medians",
            planes.size,
            planes=planes,
            medians=medians,
            length=length,
            stride=stride,
            radius=radius,
        )
        planes = medians
    return planes


def compute_contrast(
    channels: FloatArray, background: FloatArray, cell_shape: tuple[int, int], floor: FloatArray
) -> FloatArray:
    channel_count, depth, height, width = channels.shape
    contrast = allocate((depth, height, width, 3))
    launch_threads(
        "contrast.compute_contrast",
        depth * height * width,
        channels=channels,
        background=background,
        floor=floor,
        contrast=contrast,
        channel_count=channel_count,
        depth=depth,
        height=height,
        width=width,
        row_count=background.shape[2],
        column_count=background.shape[3],
        cell_height=cell_shape[0],
        cell_width=cell_shape[1],
    )
    return contrast


def halve_images(images: FloatArray) -> FloatArray:
    image_count, height, width, _ = images.shape
    halved = allocate((image_count, height // 2, width // 2, 3))
    launch_threads("contrast.halve_images", halved.size, images=images, halved=halved, height=height, width=width)
    return halved
