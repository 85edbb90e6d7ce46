"""A pretrained timm network, run only as far as its last requested layer. torch and timm are imported on first use."""

import contextlib
import contextvars
import copy
import functools
import hashlib
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
from threadpoolctl import ThreadpoolController

from gpuinvariants.errors import InputError
from gpuinvariants.types import BackendName, FloatArray

WEIGHTS_VARIABLE = "GPUINVARIANTS_WEIGHTS"
WEIGHTS_SETTINGS = f"weights (--weights) or {WEIGHTS_VARIABLE}"

_HUB_FILE_NAME = "model.safetensors"
_BATCH_SIZES: dict[BackendName, int] = {"cpu": 8, "cuda": 256}
_MAX_CACHED_NETWORKS = 4

_load_lock = threading.Lock()
_layer_outputs = contextvars.ContextVar[dict[str, Any]]("layer_outputs")


class _StopForwardPass(Exception):
    """All requested layers have run."""


def _require_network_libraries() -> None:
    try:
        import timm  # noqa: F401 (it imports torch)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This kind needs a neural network, and {error.name} is not installed. Install gpuinvariants with its "
            "[cnn] extra, or train with --kind saco --backbone builtin, which needs none."
        ) from None


def _get_hub_repository(name: str) -> str:
    import timm

    repository = None
    if ":" not in name:  # timm would read "hf-hub:OWNER/NAME" as any repository
        with contextlib.suppress(RuntimeError):
            configuration = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
            repository = configuration.hf_hub_id if configuration else None
    if not repository:
        raise InputError(
            f"backbone (--backbone): timm has no pretrained {name!r}. Choose from timm.list_pretrained(), or builtin."
        )
    return repository


def _find_weights_file(name: str, directory: Path | None) -> Path:
    """Look in `directory` if there is one, and otherwise in the hub's cache and then on the hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = _get_hub_repository(name)
    source = f"{_HUB_FILE_NAME} of https://huggingface.co/{repository}"
    if directory is not None:
        for path in (directory / f"{name}.safetensors", directory / name / _HUB_FILE_NAME, directory / _HUB_FILE_NAME):
            if path.is_file():
                return path
        raise InputError(f"{directory} has no weights for {name}. Save {source} there as {name}.safetensors.")
    try:
        cached_path = try_to_load_from_cache(repository, _HUB_FILE_NAME)
        return Path(cached_path if isinstance(cached_path, str) else hf_hub_download(repository, _HUB_FILE_NAME))
    except Exception as error:
        raise InputError(
            f"The weights of {name} could not be downloaded ({type(error).__name__}). Save {source} as "
            f"{name}.safetensors, and set {WEIGHTS_SETTINGS} to its directory."
        ) from error


def _fuse_batch_norms(resnet: Any) -> None:
    """Fold each batch normalization into the convolution before it, which saves a pass over the activations."""
    from torch import nn

    for block in list(resnet.modules()):
        for number in (1, 2, 3):
            convolution = getattr(block, f"conv{number}", None)
            batch_norm = getattr(block, f"bn{number}", None)
            if type(convolution) is nn.Conv2d and type(batch_norm) is nn.BatchNorm2d:
                setattr(block, f"conv{number}", nn.utils.fuse_conv_bn_eval(convolution, batch_norm))
                setattr(block, f"bn{number}", nn.Identity())


def _create_model(name: str, weights_file: Path, image_size: int) -> Any:
    import timm
    import torch

    configuration = timm.models.get_pretrained_cfg(name)
    options: dict[str, Any] = {"img_size": image_size} if configuration and configuration.fixed_input_size else {}
    try:
        model: Any = timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay={"file": str(weights_file)}, **options
        )
    except Exception as error:
        raise InputError(f"{weights_file} does not hold the weights of {name}. Download them again.") from error
    model.eval()
    if type(model).__name__ == "ResNet":
        _fuse_batch_norms(model)
    return model.to(memory_format=torch.channels_last)


def _add_output_hook(model: Any, layer: str, layer_count: int) -> None:
    """Record the layer's output as (n, rows, columns, features), and stop once `layer_count` layers have run."""
    from torch.nn.functional import layer_norm

    is_channels_last = str(getattr(model, "output_fmt", "")).endswith("NHWC")

    def record_output(_module: object, _inputs: object, output: Any) -> None:
        if output.ndim == 3:  # a transformer's tokens, which its next block would normalize too
            tokens = layer_norm(output[:, model.num_prefix_tokens :], output.shape[2:])
            output = tokens.reshape(len(tokens), math.isqrt(tokens.shape[1]), -1, tokens.shape[2])
        elif not is_channels_last:
            output = output.permute(0, 2, 3, 1).clone()  # the next module may work in place
        outputs = _layer_outputs.get()
        outputs[layer] = output
        if len(outputs) == layer_count:
            raise _StopForwardPass

    model.get_submodule(layer).register_forward_hook(record_output)


class Network:
    """A loaded model, which any number of threads may run at once. It changes no process-wide setting of torch."""

    def __init__(self, name: str, layers: tuple[str, ...], image_size: int, weights_directory: Path | None) -> None:
        _require_network_libraries()
        self.weights_file = _find_weights_file(name, weights_directory)
        with self.weights_file.open("rb") as file:
            self.sha256 = hashlib.file_digest(file, "sha256").hexdigest()

        model = _create_model(name, self.weights_file, image_size)
        stages = [stage["module"] for stage in model.feature_info]
        self.layers: tuple[str, ...] = layers or (stages[len(stages) * 2 // 3],)
        module_names = dict(model.named_modules())
        for layer in self.layers:
            if layer not in module_names:
                raise InputError(
                    f"backbone (--backbone): {name} has no layer {layer!r}. Its stages are {', '.join(stages)}."
                )
            _add_output_hook(model, layer, layer_count=len(set(self.layers)))

        self._models_by_device: dict[BackendName, Any] = {"cpu": model}
        self._openmp = ThreadpoolController().select(user_api="openmp")

    def _get_model(self, device: BackendName) -> Any:
        """Each device has a copy, because moving one model would break a thread that is running it."""
        with _load_lock:
            if device not in self._models_by_device:
                self._models_by_device[device] = copy.deepcopy(self._models_by_device["cpu"]).to(device)
            return self._models_by_device[device]

    @contextlib.contextmanager
    def _configure_thread(self) -> Iterator[None]:
        """Apply the settings for inference to the calling thread alone."""
        import torch

        from gpuinvariants.saco.convolution_mode import DeterministicConvolutionMode

        # OpenMP's limit is per thread, unlike `torch.set_num_threads`. torch resets it on a thread's first call.
        torch.get_num_threads()
        with self._openmp.limit(limits=cv2.getNumThreads()), torch.inference_mode(), DeterministicConvolutionMode():
            yield

    def compute_feature_maps(self, images: FloatArray, use_gpu: bool) -> list[FloatArray]:
        """Return a host array (n, rows, columns, features) for each layer, from host images (n, 3, size, size)."""
        import torch

        device: BackendName = "cuda" if use_gpu and torch.cuda.is_available() else "cpu"
        model = self._get_model(device)
        batch_outputs = []
        with self._configure_thread():
            mean = torch.tensor(model.pretrained_cfg["mean"], device=device)[:, None, None]
            deviation = torch.tensor(model.pretrained_cfg["std"], device=device)[:, None, None]
            for batch in torch.split(torch.from_numpy(images), _BATCH_SIZES[device]):
                standardized = (batch.to(device) - mean) / deviation
                _layer_outputs.set({})
                with contextlib.suppress(_StopForwardPass):
                    model(standardized.contiguous(memory_format=torch.channels_last))
                outputs = _layer_outputs.get()
                batch_outputs.append([outputs[layer].cpu() for layer in self.layers])
                outputs.clear()
            return [torch.cat(layer_outputs).numpy() for layer_outputs in zip(*batch_outputs, strict=True)]


_load_cached_network = functools.lru_cache(maxsize=_MAX_CACHED_NETWORKS)(Network)


def load_network(name: str, layers: tuple[str, ...], image_size: int, weights_directory: Path | None) -> Network:
    """Return the network, loaded once per process. Without `weights_directory`, `WEIGHTS_VARIABLE` may name one."""
    if weights_directory is None and os.environ.get(WEIGHTS_VARIABLE):
        weights_directory = Path(os.environ[WEIGHTS_VARIABLE])
    with _load_lock:
        return _load_cached_network(name, layers, image_size, weights_directory)
