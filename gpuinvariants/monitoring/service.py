"""The monitor: a service that analyses a station's samples as they arrive, and resumes after any interruption."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from gpuinvariants.aerobiology.concentration import ErrorRates
from gpuinvariants.correct.shading import FlatField
from gpuinvariants.defaults import (
    DEFAULT_METRICS_ADDRESS,
    DEFAULT_MIN_SCORE,
    DEFAULT_SAMPLE_TIMEOUT_SECONDS,
    DEFAULT_SETTLE_SECONDS,
    DEFAULT_TILE_VOXELS,
)
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError, validate_choice
from gpuinvariants.execution.executor import create_executor
from gpuinvariants.io.error_rates import validate_error_rates
from gpuinvariants.io.images import Reading
from gpuinvariants.io.model_file import resolve_model
from gpuinvariants.model import Model, resolve_channel, resolve_image_grouping
from gpuinvariants.monitoring.poller import InboxPoller
from gpuinvariants.monitoring.sample_processor import SampleProcessor
from gpuinvariants.monitoring.seen_files import SeenFilesStore
from gpuinvariants.monitoring.state import lock_output_directory, read_state, remove_stale_files
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.types import IMAGE_GROUPINGS, BackendChoice, FilePath, ImageGrouping, Mode, RadiusRange, VoxelSize
from gpuinvariants.workflows.correct import ESTIMATE_FLAT_FIELD, resolve_flat_field
from gpuinvariants.workflows.run_record import build_model_record

log = logging.getLogger(__name__)

# The poll interval is the settle timeout, clamped to these bounds.
_MIN_POLL_SECONDS = 0.1
_MAX_POLL_SECONDS_WHILE_WAITING = 1.0
_MAX_POLL_SECONDS_WHILE_IDLE = 5.0


def _validate_directories(inbox: Path, output_directory: Path) -> None:
    if not inbox.is_dir():
        raise InputError(f"inbox must be the directory in which samples arrive, and {inbox} is not a directory.")
    if output_directory.resolve().is_relative_to(inbox.resolve()):
        raise InputError(
            f"out (--out) must be outside the inbox, which the monitor never changes, not {output_directory}."
        )


def _validate_timeout(seconds: float, parameter: str) -> None:
    if not seconds >= 0:  # also rejects NaN
        raise InputError(f"{parameter} must be 0 or more seconds, not {seconds}.")


def _run_polling_loop(poller: InboxPoller, settle_timeout: float, *, once: bool) -> None:
    """Poll forever; or with `once`, until no sample is waiting only for the settle timeout."""
    logged_reasons: dict[str, str] = {}
    while True:
        waiting_samples = poller.poll_inbox()
        reasons = {name: str(error) for name, error in waiting_samples.items()}
        for name, reason in reasons.items():
            if logged_reasons.get(name) != reason:
                log.info("%s waits: %s", name, reason)
        logged_reasons = reasons

        if once and not any(error.is_settling for error in waiting_samples.values()):
            return
        max_poll_seconds = _MAX_POLL_SECONDS_WHILE_WAITING if waiting_samples else _MAX_POLL_SECONDS_WHILE_IDLE
        time.sleep(min(max(settle_timeout, _MIN_POLL_SECONDS), max_poll_seconds))


@document_shared_parameters
def monitor(
    inbox: FilePath,
    out: FilePath,
    *,
    model: Model | FilePath | None = None,
    once: bool = False,
    images_are: ImageGrouping | None = None,
    flat_field: FlatField | FilePath | None = None,
    dark: FilePath | None = None,
    keep_flagged: bool = False,
    error_rates: Mapping[str, ErrorRates] | None = None,
    settle: float = DEFAULT_SETTLE_SECONDS,
    patience: float = DEFAULT_SAMPLE_TIMEOUT_SECONDS,
    metrics_port: int | None = None,
    metrics_address: str = DEFAULT_METRICS_ADDRESS,
    backend: BackendChoice = "auto",
    threads: int | None = None,
    scheduler: str | None = None,
    gpus: str | None = None,
    mode: Mode | None = None,
    radius: RadiusRange | None = None,
    least_score: float = DEFAULT_MIN_SCORE,
    air_per_mm2: float | None = None,
    tile_voxels: int = DEFAULT_TILE_VOXELS,
    detector: str = "votes",
    segmenter: str = "path",
    background: bool = False,
    voxel_size: VoxelSize | None = None,
    pixels: bool = False,
    channel: int | None = None,
    scene: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> dict[str, str]:
    """Analyse a station's samples as they arrive, until interrupted.

    Each sample gets the result that `analyze` writes. After a restart, finished stacks are not analysed again.

    Parameters
    ----------
    inbox : path
        Each subdirectory that holds a sample.toml is a sample. The inbox is never changed.
    out : path
        The directory that receives one result directory per sample, and the monitor's state. A later sample
        with the name NAME of an earlier one gets the directory NAME~2, and so on.
    model : Model or path, optional
        Classifies the particles, and supplies the defaults of `mode`, `radius` and `channel`.
    once : bool, default False
        Return when the backlog is processed.
    %(images_are)s
    flat_field : FlatField or path or "estimate", optional
        A flat field, the file of a blank recording, or "estimate" to derive one from each sample's stacks.
    dark : path, optional
        A recording without light, which is subtracted.
    keep_flagged : bool, default False
        Count stacks whatever their quality flags.
    error_rates : mapping of str to ErrorRates, optional
        By taxon. Adds corrected concentrations.
    settle : float, default 5
        The time in seconds for which a sample's files must be unchanged before it is read.
    patience : float, default 3600
        The timeout in seconds, from a sample's last change, for missing stacks that its sample.toml announces.
    metrics_port : int, optional
        Serve Prometheus metrics on this port.
    metrics_address : str, default "127.0.0.1"
        The address on which metrics are served. Requires `metrics_port`.
    %(backend)s
    %(threads)s
    scheduler : str, optional
        The address of a Dask scheduler whose workers analyse the stacks.
    gpus : str, optional
        Start one worker per GPU: "all", or indices such as "0,2".
    %(mode)s
    radius : tuple of float, optional
        The minimum and maximum particle radius in micrometres (with `pixels`, in pixels). Required without `model`.
    least_score : float, optional
        The minimum detection score, as in `Analysis`.
    air_per_mm2 : float, optional
        The air volume in m³ per mm² of sample surface, for samples whose sample.toml does not state it.
    tile_voxels : int, optional
        Stacks with more voxels are analysed in tiles.
    detector : str, default "votes"
        The name of the detector, as in `Analysis`.
    segmenter : str, default "path"
        The name of the segmenter, as in `Analysis`.
    background : bool, default False
        Remove the shadows of out-of-focus dust first.
    %(reading)s

    Returns
    -------
    dict of str to str
        With `once`, the error message of each sample that failed, by name.

    Examples
    --------
    >>> import shutil
    >>> from pathlib import Path
    >>> Path("inbox/first").mkdir(parents=True)
    >>> _ = shutil.copy(min(Path("demo/sample").glob("*.tif")), "inbox/first")
    >>> _ = Path("inbox/first/sample.toml").write_text("air_per_mm2 = 0.0764")
    >>> gi.monitor("inbox", "results", model="demo/demo.model", once=True, settle=0)
    {}
    >>> Path("results/first/concentrations.csv").exists()
    True
    """
    inbox_directory = Path(inbox)
    output_directory = Path(out)
    _validate_directories(inbox_directory, output_directory)
    _validate_timeout(settle, "settle (--settle)")
    _validate_timeout(patience, "patience (--patience)")
    if images_are is not None:
        validate_choice(images_are, IMAGE_GROUPINGS, "images_are (--images-are)")
    if metrics_port is None and metrics_address != DEFAULT_METRICS_ADDRESS:
        raise InputError(
            f"metrics_address (--metrics-address) {metrics_address!r} requires metrics_port (--metrics-port)."
        )
    if model is None and radius is None:
        raise InputError("The particle size is unknown. Set radius (--radius MIN,MAX) or model (--model).")

    loaded_model = None if model is None else resolve_model(model)
    # An unregistered descriptor and another model's rates fail now, not in every sample.
    validate_error_rates(error_rates or {}, build_model_record(loaded_model) if loaded_model else None)
    channel = resolve_channel(loaded_model, channel)
    reading = Reading(voxel_size=voxel_size, pixels=pixels, channel=channel, scene=scene, time=time, axes=axes)
    estimate_flat_field = flat_field == ESTIMATE_FLAT_FIELD
    analysis = Analysis(
        model=loaded_model,
        mode=mode,
        radius=radius,
        least_score=least_score,
        air_per_mm2=air_per_mm2,
        tile_voxels=tile_voxels,
        detector=detector,
        segmenter=segmenter,
        flat_field=None if estimate_flat_field else resolve_flat_field([], flat_field, dark),
        background=background,
    )

    with ExitStack() as resources:
        resources.enter_context(lock_output_directory(output_directory))
        state = read_state(output_directory)
        executor = resources.enter_context(create_executor(backend, threads, scheduler, gpus))
        if metrics_port is not None:
            from gpuinvariants.monitoring.metrics import serve_metrics  # imports prometheus_client

            resources.enter_context(serve_metrics(state, metrics_port, metrics_address))
        processor = SampleProcessor(
            output_directory=output_directory,
            seen_files=SeenFilesStore(output_directory),
            executor=executor,
            analysis=analysis,
            reading=reading,
            images_are=resolve_image_grouping(loaded_model, images_are),
            estimate_flat_field=estimate_flat_field,
            dark=dark,
            error_rates=error_rates or {},
            keep_flagged=keep_flagged,
            settle_timeout=settle,
            missing_stack_timeout=patience,
        )
        poller = InboxPoller(inbox_directory, processor, state)
        remove_stale_files(inbox_directory, output_directory, poller.is_pending)
        log.info("Watching %s", inbox_directory)
        _run_polling_loop(poller, settle, once=once)
        return state.failing
