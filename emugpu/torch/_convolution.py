"""PyTorch's convolutions, and the kernel that its CUDA back end chooses for each."""

from __future__ import annotations

from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from emugpu.planning.cublas import aten
from emugpu.planning.cublas.cudnn import DETERMINISTIC_NOTE
from emugpu.torch._calls import NotEmulated
from emugpu.torch._operators import require_floats
from emugpu.torch._products import MatmulRunner


def _convolve(runner: MatmulRunner, image: Any, weights: Any, bias: Any, *rest: Any) -> Any:
    require_floats(image, weights, bias)
    stride, padding, dilation, transposed, _, groups = rest[:6]
    if transposed:
        raise NotEmulated("a transposed convolution is not supported")
    if image.ndim != weights.ndim or (bias is not None and bias.shape != weights.shape[:1]):
        raise NotEmulated("the shapes do not fit")
    # Models call `.view` on the result, so it must have the layout that PyTorch gives it.
    backend = torch._C._select_conv_backend(image, weights, bias, *rest[:6])
    layout = torch._C._conv_determine_backend_memory_format(image, weights, backend)
    steps = (tuple(x) if len(x) > 1 else x[0] for x in (stride, padding, dilation))
    geometry, kernel = (*steps, groups), None
    if runner.is_cuda and image.shape[1] == groups > 1:
        kernel = _depthwise_kernel(image, weights, stride, dilation)
    if runner.is_cuda and kernel is None and torch.backends.cudnn.enabled:
        _note_other_choices(runner, image, weights)
    if runner.is_cuda and bias is not None and kernel in (None, aten.CUDNN_DEPTHWISE):
        # cuDNN's result is rounded before PyTorch adds the bias.
        result = runner.conv(image, weights, None, geometry, layout, kernel)
        return result.add_(bias.view(-1, *[1] * (image.ndim - 2)))
    return runner.conv(image, weights, bias, geometry, layout, kernel)


def _note_other_choices(runner: MatmulRunner, *tensors: Any) -> None:
    """What makes PyTorch pass over the kernel that cuDNN ranks first."""
    cudnn = torch.backends.cudnn
    if cudnn.benchmark:
        runner.add_caveat("assumed", "with cudnn.benchmark, timings choose the kernel")
    if cudnn.deterministic or torch.are_deterministic_algorithms_enabled():
        runner.add_caveat("predicted", DETERMINISTIC_NOTE)
    if any(x.storage_offset() * x.element_size() % 32 for x in tensors):
        runner.add_caveat("predicted", "a tensor is not 32-byte aligned, so the kernel may differ")


def _depthwise_kernel(image: Any, weights: Any, stride: Any, dilation: Any) -> aten.AtenKernel:
    """PyTorch's own depthwise kernel, or cuDNN's for channels-last tensors and some f16 sizes."""
    if torch.backends.cudnn.enabled:
        formats = {suggest_memory_format(x) for x in (image, weights) if x.ndim > 3}
        if formats - {torch.contiguous_format}:
            return aten.CUDNN_DEPTHWISE
        is_plain = image.dtype == torch.float16 and image.ndim < 5 and max(dilation) == 1
        if is_plain and _is_faster_in_cudnn(image, weights, stride):
            return aten.CUDNN_DEPTHWISE
    return aten.DEPTHWISE_3D if image.ndim == 5 else aten.DEPTHWISE_2D


def _is_faster_in_cudnn(image: Any, weights: Any, strides: Any) -> bool:
    """PyTorch's size thresholds for sending an f16 depthwise convolution to cuDNN."""
    (batch, channels), width, stride = image.shape[:2], image.shape[-1], strides[-1]
    is_1d, size = image.ndim == 3 or image.shape[2] == 1, weights.shape[-1]
    if channels < 32 or (strides[0] != stride and not is_1d):
        return False
    if is_1d and stride == 1:
        return True
    height = weights.shape[2] if weights.ndim == 4 else 1
    if size != height or size not in (1, 3, 5) or width < 7 or stride > 2:
        return False
    if stride == 1:
        return True
    if size == 1:
        return bool(width <= 28 if batch == 1 else batch <= 16 and channels >= 128 and width <= 7)
    return bool(batch == 1 or channels >= 512 or (channels >= 256 and width >= 28))


ADAPTERS = {"convolution": _convolve, "_convolution": _convolve}
