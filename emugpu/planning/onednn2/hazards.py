"""Where oneDNN v2.3's real nocopy kernel would give a wrong result, and emugpu does not."""

from __future__ import annotations

from collections.abc import Iterator

from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy
from emugpu.planning.onednn2.attributes import eltwise_of
from emugpu.plans.evidence import Hazard
from emugpu.problem.dtypes import DType
from emugpu.problem.gemm_desc import GemmDesc
from emugpu.problem.tensor import TensorDesc, varying_dims


def find_hazards(gemm: GemmDesc, device: Device, strategy: Strategy) -> Iterator[Hazard]:
    if not device.architecture.native_nocopy or 0 in gemm.problem.dst.shape:
        return
    xe_lp_int8 = device.arch == "xe_lp" and gemm.acc_type == DType.S32
    if xe_lp_int8 and _leaks_k_tail(gemm, strategy):
        yield Hazard("k_tail_leak", "the padding bytes after the end of k enter the sum", "v2.6")
    yield from _epilogue_hazards(gemm)
    yield from _addressing_hazards(gemm, xe_lp_int8)


def _leaks_k_tail(gemm: GemmDesc, strategy: Strategy) -> bool:
    """Whether the int8 kernel would read padding past k. Addresses are assumed to be aligned."""
    attrs = gemm.problem.attrs
    a_leaks, b_leaks = gemm.transa, not gemm.transb
    return (
        gemm.k % 32 > 16
        and gemm.k % 4 != 0
        and gemm.lda % 4 == gemm.ldb % 4 == 0
        and gemm.m >= 4 * strategy.unroll_m
        and gemm.n >= 4 * strategy.unroll_n
        and (
            (a_leaks and b_leaks)
            or (a_leaks and attrs.src_zero_point is not None)
            or (b_leaks and attrs.weights_zero_point is not None)
        )
    )


def _epilogue_hazards(gemm: GemmDesc) -> Iterator[Hazard]:
    problem = gemm.problem
    offset, bias = problem.attrs.dst_zero_point, problem.bias
    if offset is not None and eltwise_of(problem) is not None:
        yield Hazard(
            "c_offset_with_eltwise",
            "the eltwise runs after the C offset is added, and twice if there is a sum",
            "v3.0",
        )
    if offset is not None and gemm.is_batched and varying_dims(offset.desc):
        yield Hazard(
            "c_offset_mask",
            "the C offset's mask ignores the batch dims, so it is misapplied or refused",
        )
    if bias is not None and bias.ndim == 4 and bias.shape[-1] > 1:
        yield Hazard("bias_4d", "the last dim of a 4-D bias is ignored", "v2.4")
    if bias is not None and any(size > 1 for size in bias.shape[:-2]):
        yield Hazard("bias_per_batch", "the first batch entry's bias is used for all", "v2.6")


def _addressing_hazards(gemm: GemmDesc, byte_offsets: bool) -> Iterator[Hazard]:
    problem = gemm.problem
    tensors = {"src": problem.src, "weights": problem.weights, "dst": problem.dst}
    for name, desc in tensors.items():
        if _overflows_32_bits(desc, byte_offsets):
            yield Hazard("offsets_32bit", f"offsets into {name} are truncated to 32 bits")
        if not _has_unit_stride(desc):
            yield Hazard("no_unit_stride", f"{name} has no unit stride, and is addressed wrongly")
        elif name == "dst" and desc.strides[-1] > 1 and min(desc.shape[-2:]) > 1:
            yield Hazard("dst_layout", "a transposed dst is written as if it were row-major")


def _has_unit_stride(desc: TensorDesc) -> bool:
    """A broadcast tensor counts, as oneDNN gets a copy of it, and so does a single element."""
    steps = [
        step for size, step in zip(desc.shape[-2:], desc.strides[-2:], strict=True) if size > 1
    ]
    return 1 in desc.strides[-2:] or not any(steps)


def _overflows_32_bits(desc: TensorDesc, byte_offsets: bool) -> bool:
    spans = [(size - 1) * abs(step) for size, step in zip(desc.shape, desc.strides, strict=True)]
    pitch = max(
        abs(step) * (span > 0) for step, span in zip(desc.strides[-2:], spans[-2:], strict=True)
    )
    return (
        sum(spans[:-2]) >= 2**31
        or pitch * desc.type.itemsize >= 2**31
        or (byte_offsets and sum(spans) * desc.type.itemsize >= 2**32)
    )
