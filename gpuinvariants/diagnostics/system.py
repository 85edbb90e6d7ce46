"""Which backend runs on this machine, and why."""

import platform
from importlib.metadata import version

from gpuinvariants.backend import choose_backend, get_cuda_error
from gpuinvariants.classify.svm import get_solver_name
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.types import BackendChoice


@document_shared_parameters
def machine_info(backend: BackendChoice = "auto") -> dict[str, str]:
    """Report which backend runs on this machine, and why.

    Parameters
    ----------
    %(backend)s

    Returns
    -------
    dict
        The package's "version", the version of "python", the "backend", the "reason" for it, and the "svm_solver".

    Examples
    --------
    >>> gi.machine_info("cpu")["backend"]
    'cpu'
    """
    selected_backend = choose_backend(backend)
    solver_name: str = get_solver_name(selected_backend)
    if selected_backend.name == "cuda":
        runtime = selected_backend.xp.cuda.runtime
        device_name = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
        reason = f"a kernel ran on the {device_name}"
        if solver_name != "cuML":
            solver_name += " (cuML is not installed)"
    else:
        reason = "it was requested" if backend == "cpu" else str(get_cuda_error())
    return {
        "version": version("gpuinvariants"),
        "python": platform.python_version(),
        "backend": selected_backend.name,
        "reason": reason,
        "svm_solver": solver_name,
    }
