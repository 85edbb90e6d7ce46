"""The demonstration: simulate, train and count."""

import functools
import shutil
from pathlib import Path

from gpuinvariants.backend import choose_backend
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.io.atomic import write_directory_atomically
from gpuinvariants.io.model_file import save_model
from gpuinvariants.learning.training import train
from gpuinvariants.types import BackendChoice, FilePath, Mode
from gpuinvariants.workflows.analyze import analyze
from gpuinvariants.workflows.result_directory import Result
from gpuinvariants.workflows.simulate import (
    DEMO_MODEL_NAME,
    is_simulated_directory,
    simulate_grains,
    simulate_sample,
    write_manifest,
)

_AIR_M3_PER_MM2 = 0.07639
"""In one hour on the thesis's instrument, which the simulator imitates."""
_MEAN_GRAIN_COUNT = 9


@document_shared_parameters
def demo(
    out: FilePath, *, mode: Mode = "transmitted", backend: BackendChoice = "auto", progress: bool = False
) -> Result:
    """Simulate training grains and a sample, train a model, and analyse the sample.

    Parameters
    ----------
    out : str or path-like
        The output directory. It receives grains/, sample/, demo.model, result/ and report.html. An earlier demo is
        replaced.
    mode : {"transmitted", "confocal"}, default "transmitted"
        The simulated microscope.
    %(backend)s
    %(progress)s

    Returns
    -------
    Result
        The sample's counts and concentrations.

    Examples
    --------
    >>> result = gi.demo("demo")  # doctest: +SKIP
    >>> "Betula" in gi.load_model("demo/demo.model").classes
    True
    """
    output_directory = Path(out)
    choose_backend(backend)  # fail before the simulation
    is_replaceable = functools.partial(is_simulated_directory, is_demo=True)
    with write_directory_atomically(output_directory, True, is_replaceable) as directory:
        simulate_grains(directory / "grains", mode=mode, progress=progress)
        simulate_sample(directory / "sample", mode=mode, grains=_MEAN_GRAIN_COUNT, progress=progress)
        model = train(directory / "grains", mode=mode, backend=backend, progress=progress)
        save_model(model, directory / DEMO_MODEL_NAME)
        write_manifest(directory)
    # The result records its inputs' paths, so the analysis runs after the directory has its final name.
    result = analyze(
        output_directory / "sample",
        output_directory / "result",
        model=model,
        air_per_mm2=_AIR_M3_PER_MM2,
        backend=backend,
        progress=progress,
    )
    shutil.copyfile(result.folder / "report.html", output_directory / "report.html")
    write_manifest(output_directory)
    return result
