"""The families of cuDNN's forward convolution kernels on Hopper, and how each one sums."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from emugpu.plans.arithmetic import Arithmetic, Rounding, Staging
from emugpu.plans.dot import matrix_dot, vector_dot
from emugpu.plans.launches import ceil_div, round_up
from emugpu.plans.reduction import Level, Reduction
from emugpu.problem.dtypes import DType
from emugpu.problem.window import TapOrder, Triple

_GEMM_TILE = 32  # cuBLAS's split-K partitions are multiples of this


@dataclass(frozen=True)
class CudnnKernel:
    """A family of kernels that sum alike.

    `tf32` says how it rounds f32 inputs for the matrix unit, and is None if it uses fused
    multiply-adds. `terms` replaces the length of the unit's instruction. It takes a `block` of
    channels through all the taps before the next block; None stands for all channels. Each row of
    taps is padded to a multiple of `row`. Split-K either deals the blocks to the partitions in
    turn, or cuts k evenly, and then may store the partial sums in the result's type ("narrow") or
    add them up in it ("serial"). `unknown` says why these fields are only a stand-in.
    """

    name: str
    tf32: Rounding | None = None
    block: int | None = 1
    terms: int | None = None
    row: int = 1
    split: Literal["blocks", "even", "narrow", "serial"] = "blocks"
    unknown: str | None = None

    def arithmetic(self, type_: str, channels: int, kernel: Triple, parts: int) -> Arithmetic:
        """How it sums, without an epilogue. `type_` is f16, bf16, f32 or tf32."""
        dot, staging = vector_dot(DType.F32), Staging()
        if self.tf32 and (unit := matrix_dot("hopper", type_, type_)) and unit.adder:
            dot = replace(unit, adder=replace(unit.adder, terms=self.terms or unit.terms))
            staging = Staging(rounding=self.tf32 if type_ == "tf32" else "f32")
        # An instruction that has only zeros changes nothing, so the block need not hold it.
        block = min(self.block, round_up(channels, dot.terms)) if self.block else channels
        order = TapOrder(channels, block, round_up(kernel[2], self.row))
        is_plain = kernel == (1, 1, 1) or (block, order.width) == (1, kernel[2])
        taps = kernel[0] * kernel[1] * kernel[2]
        k = channels * taps if is_plain else order.length(kernel)
        levels = (self._split_k(type_, k, block * taps, parts),) if parts > 1 else ()
        reduction, tap_order = Reduction(k, levels), None if is_plain else order
        return Arithmetic(dot, reduction, src=staging, weights=staging, tap_order=tap_order)

    def _split_k(self, type_: str, k: int, block: int, parts: int) -> Level:
        if self.split == "blocks":
            return Level(parts=parts, chunk=block, among="groups")
        narrow = DType(type_) if type_ in ("f16", "bf16") else None
        return Level(
            chunk=round_up(ceil_div(k, parts), _GEMM_TILE),
            stored_as=narrow if self.split == "narrow" else None,
            type=narrow if self.split == "serial" else None,
            among="groups",
        )


_STREAM_K = "it is a stream-K kernel, whose sums differ from tile to tile by an unknown rule"
_PERMUTES = "it permutes the channels among its instructions"

KERNELS = {
    each.name: each
    for each in (
        CudnnKernel("implicit_convolve_sgemm"),
        CudnnKernel("precomputed_convolve_sgemm"),
        CudnnKernel("conv2d_grouped_direct"),
        CudnnKernel("convolve_common_engine_NHWC", block=None),
        CudnnKernel("sm80_xmma_ffma"),
        CudnnKernel("sm80_xmma_wo_smem", "tf32_away", None),
        CudnnKernel("sm80_xmma_wo_smem_k64", "tf32_away", None, unknown=_PERMUTES),
        *(CudnnKernel(f"sm80_xmma_k{x}", "tf32_away", x) for x in (16, 32, 64)),
        *(CudnnKernel(f"cutlass_fprop_k{x}", "tf32_away", x) for x in (16, 32, 64)),
        *(CudnnKernel(f"sm90_xmma_k{x}", "tf32", x) for x in (32, 64)),
        *(CudnnKernel(f"sm90_xmma_k{x}_segment_k", "tf32", x, unknown=_STREAM_K) for x in (32, 64)),
        CudnnKernel("sm90_xmma_first_layer", "tf32", 4, terms=8, row=2),
        CudnnKernel("cublas_gemm", "tf32", split="even"),
        CudnnKernel("cublas_gemm_narrow", "tf32", split="narrow"),
        CudnnKernel("cublas_s1688gemm", "tf32", terms=8, split="even"),
        CudnnKernel("cublas_s1688gemm_narrow", "tf32", terms=8, split="narrow"),
        CudnnKernel("cublas_s1688gemm_serial", "tf32", terms=8, split="serial"),
        CudnnKernel("fft", unknown="it multiplies Fourier transforms, which no sum reproduces"),
        CudnnKernel("other", "tf32", 64, unknown="it was seen too rarely to be worked out"),
    )
}
