"""Reproducible float32 convolutions without `torch.backends.cudnn`, whose flags all threads of a process share."""

from collections.abc import Callable, Sequence
from typing import Any, override

import torch
from torch.overrides import TorchFunctionMode

type _Pair = int | Sequence[int]


def _expand_pair(value: _Pair) -> Sequence[int]:
    return (value, value) if isinstance(value, int) else value


def _convolve_deterministically(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: _Pair = 1,
    padding: _Pair = 0,
    dilation: _Pair = 1,
    groups: int = 1,
) -> torch.Tensor:
    """`torch.conv2d` reads the global flags and passes them to this operator, which takes them as arguments."""
    return torch._convolution(
        input,
        weight,
        bias,
        stride=_expand_pair(stride),
        padding=_expand_pair(padding),
        dilation=_expand_pair(dilation),
        transposed=False,
        output_padding=(0, 0),
        groups=groups,
        benchmark=False,
        deterministic=True,
        cudnn_enabled=True,
        allow_tf32=False,
    )


class DeterministicConvolutionMode(TorchFunctionMode):
    """A context in which the calling thread's 2D convolutions are deterministic and do not use TF32."""

    @override
    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        implementation = _convolve_deterministically if func is torch.conv2d else func
        return implementation(*args, **(kwargs or {}))
