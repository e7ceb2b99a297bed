"""Runs one Triton matmul kernel on the CPU, with the tensor-core arithmetic of three GPUs."""

import torch
import triton
import triton.language as tl

import emugpu

SIZE, TILE = 128, 64


@triton.jit
def matmul(a, b, out, size: tl.constexpr, tile: tl.constexpr):
    rows = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    columns = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    acc = tl.zeros((tile, tile), tl.float32)
    for start in range(0, size, tile):
        k = start + tl.arange(0, tile)
        a_tile = tl.load(a + rows * size + k[None, :])
        b_tile = tl.load(b + k[:, None] * size + columns)
        acc = tl.dot(a_tile, b_tile, acc)
    tl.store(out + rows * size + columns, acc)


def result_on(device, a, b):
    out = torch.empty(SIZE, SIZE)
    with emugpu.triton.emulate(device=device):
        matmul[SIZE // TILE, SIZE // TILE](a, b, out, SIZE, TILE)
    return out


def main():
    torch.manual_seed(0)
    a, b = torch.randn(2, SIZE, SIZE).half()
    on_h100 = result_on("h100", a, b)
    for device in ("a100", "v100"):
        differing = (result_on(device, a, b) != on_h100).float().mean()
        print(f"{device}: {differing:.0%} of the outputs differ from the H100's")


if __name__ == "__main__":
    main()
