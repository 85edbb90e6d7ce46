"""The numpydoc entries of the parameters that many public functions share."""

import inspect
import re
from collections.abc import Callable

SHARED_PARAMETERS = {
    "reading": """
        voxel_size : tuple of float, optional
            (z, y, x) in micrometres, in place of the size in the files. For single images, (y, x) or one number.
        pixels : bool, default False
            Measure all lengths in pixels instead of micrometres.
        channel : int, optional
            The channel in which particles are found, from 0.
        scene : int, optional
            The image or stage position within each file, from 0. By default the first.
        time : int, optional
            The time point, from 0. By default the first.
        axes : str, optional
            A letter for each dimension of a file, such as "ZYX" or "YXC": Z, Y, X, C (channel), S (RGB samples),
            T (time) or P (position). It replaces the file's axes, and is required where those are ambiguous.
    """,
    "backend": """
        backend : {"auto", "cuda", "cpu"}, default "auto"
            Where to compute. "auto" is CUDA if a kernel runs, and otherwise the CPU.
    """,
    "threads": """
        threads : int, optional
            The number of worker threads or processes. By default one per core.
    """,
    "progress": """
        progress : bool, default False
            Show a progress bar if stderr is a terminal.
    """,
    "overwrite": """
        overwrite : bool, default False
            Replace an earlier output of the same kind.
    """,
    "mode": """
        mode : {"transmitted", "confocal"}, optional
            Whether 3D input is a bright-field focus stack or a true volume. Single images need no mode.
    """,
    "images_are": """
        images_are : {"planes", "fields"}, optional
            Whether several single-plane images are one focus stack or separate fields.
    """,
    "kernel_functions": """
        functions : callable, Sensor or sequence of them, optional
            The function f of the grey value: one for all kernel points, or one per point. None is the identity.
    """,
    "planar": """
        planar : bool, default False
            Average over rotations about z only.
    """,
    "blur": """
        blur : float, optional
            The sigma of the Gaussian through which each kernel point samples, in the volume's unit. The default
            and minimum is 0.7 of the coarsest voxel side among the axes that rotate.
    """,
    "integration": """
        voxelwise : bool, default False
            Return the value at each voxel instead of the integral.
        weights : array of shape (z, y, x), optional
            The weight of each position. A mask gives a partial integral.
    """,
    "tiling": """
        backend : {"auto", "cuda", "cpu"}, optional
            Where to compute. By default on the volume's backend.
        tile_voxels : int, optional
            The maximum number of positions computed at once. It limits the memory, and does not change the result.
    """,
}


def document_shared_parameters[Documented: Callable[..., object]](documented: Documented) -> Documented:
    """Replace each docstring line of the form `%(name)s` with the entries in `SHARED_PARAMETERS[name]`."""
    documented.__doc__ = re.sub(
        r"^%\((\w+)\)s$",
        lambda match: inspect.cleandoc(SHARED_PARAMETERS[match[1]]).rstrip(),
        inspect.cleandoc(documented.__doc__ or "") + "\n",
        flags=re.MULTILINE,
    )
    return documented
