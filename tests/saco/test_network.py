"""Pretrained backbones: their outputs, their weights, and their isolation from torch's process-wide settings."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.saco import Backbone, network
from tests.compare import compute_relative_error

RESNET18 = Backbone("resnet18.a1_in1k", ("layer2",), 64)
IMAGES = np.random.default_rng(0).random((2, 3, 64, 64), "f4")


def test_layer_output_equals_timm(resnet18_weights):
    import timm
    import torch

    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    reference = timm.create_model(RESNET18.name, pretrained=True, features_only=True).eval()
    stage_outputs = reference(torch.from_numpy((IMAGES - mean) / deviation))
    expected = stage_outputs[2].detach().numpy().transpose(0, 2, 3, 1)
    assert compute_relative_error(RESNET18.maps(IMAGES)[0], expected) < 1e-4


def test_vgg19_preset_is_conv4_3():
    timm = pytest.importorskip("timm")
    preset = Backbone.named("vgg19")
    layer_index = int(preset.layers[0].removeprefix("features."))
    layers = timm.create_model(preset.name).features[: layer_index + 1]
    assert [type(layer).__name__ for layer in layers].count("Conv2d") == 2 + 2 + 4 + 3


def test_transformer_tokens_become_a_feature_map(resnet18_weights):
    (feature_map,) = Backbone.named("facebook/dinov2-small:blocks.1").maps(np.zeros((1, 3, 140, 140), "f4"))
    assert feature_map.shape == (1, 10, 10, 384)


def test_inference_does_not_change_settings_of_other_threads(resnet18_weights, monkeypatch):
    import torch

    def read_settings():
        cudnn = torch.backends.cudnn
        return cudnn.enabled, cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32, torch.get_num_threads()

    def read_settings_in_new_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(read_settings).result()

    initial_settings = read_settings()
    initial_thread_settings = read_settings_in_new_thread()
    thread_limit = torch.get_num_threads() + 1
    original_convolution = torch._convolution
    observations = set()

    def record_convolution(*arguments, **options):
        flags = (options["benchmark"], options["deterministic"], options["allow_tf32"])
        observations.add((flags, torch.get_num_threads(), read_settings_in_new_thread()))
        return original_convolution(*arguments, **options)

    monkeypatch.setattr(network.cv2, "getNumThreads", lambda: thread_limit)
    monkeypatch.setattr(torch, "_convolution", record_convolution)
    RESNET18.maps(IMAGES)
    assert observations == {((False, True, False), thread_limit, initial_thread_settings)}
    assert read_settings() == initial_settings


def test_concurrent_threads_get_their_own_outputs(resnet18_weights):
    inputs = [IMAGES * np.float32(gain) for gain in np.linspace(0.2, 1, 8)]
    expected = [RESNET18.maps(images) for images in inputs]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(RESNET18.maps, inputs)), expected)


@pytest.mark.parametrize("descriptor_type", [gi.Saco, gi.Hybrid])
def test_weights_directory_overrides_the_variable(descriptor_type, resnet18_weights, tmp_path, monkeypatch):
    (tmp_path / f"{RESNET18.name}.safetensors").symlink_to(resnet18_weights)
    monkeypatch.setenv(network.WEIGHTS_VARIABLE, str(tmp_path / "empty"))
    original = descriptor_type(RESNET18)
    relocated = original.with_weights(tmp_path)
    assert relocated == original
    assert hash(relocated) == hash(original)
    assert len(relocated.backbone.pinned().sha256) == 64
    assert os.environ[network.WEIGHTS_VARIABLE] == str(tmp_path / "empty")
    with pytest.raises(gi.InputError, match="empty has no weights"):
        relocated.with_weights(None).backbone.pinned()


def test_arbitrary_hub_repository_is_refused():
    with pytest.raises(gi.InputError, match=r"no pretrained|\[cnn\]"):
        Backbone("hf-hub:someone/something", size=64).pinned()
