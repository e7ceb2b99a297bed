"""Record grouped fp8 products, the packing of int4 weights, and linear layers under torchao.

python -m recorder.quantized {operators,torchao} FILE.jsonl

The operators' lines have the format of `recorder.operators`. A line of torchao's has an expression
for the configuration, and a layer's rows, inputs and outputs, or the length of a decoder's prompt.
"""

from __future__ import annotations

import argparse
import json
import random
import tempfile
from collections.abc import Iterator
from itertools import accumulate, product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from recorder import operators

_FP8 = "Float8DynamicActivationFloat8WeightConfig"
_TILES = "int4_packing_format='tile_packed_to_4d'"
_MX, _FP4 = "MXDynamicActivationMXWeightConfig", "torch.float4_e2m1fn_x2"
_IN_BF16 = "kernel_preference=KernelPreference.EMULATED"  # for GPUs before Blackwell
_DECODERS = ("int4", "int8 weights", "int8", "fp8 weights", "fp8 by tensor", "fp8 by row")
CONFIGURATIONS = {
    "int4": f"Int4WeightOnlyConfig(group_size=128, {_TILES})",
    "int4 by 32": f"Int4WeightOnlyConfig(group_size=32, {_TILES})",
    "int4 by hqq": f"Int4WeightOnlyConfig(64, {_TILES}, int4_choose_qparams_algorithm='hqq')",
    "int4 by default": "Int4WeightOnlyConfig()",
    "int8 weights": "Int8WeightOnlyConfig()",
    "int8": "Int8DynamicActivationInt8WeightConfig()",
    "fp8 weights": "Float8WeightOnlyConfig()",
    "fp8 by tensor": f"{_FP8}(granularity=PerTensor())",
    "fp8 by row": f"{_FP8}(granularity=PerRow())",
    "fp8 by block": f"{_FP8}(granularity=[PerBlock([1, 128]), PerBlock([128, 128])])",
    "mxfp8": f"{_MX}()",
    "nvfp4 weights": "NVFP4WeightOnlyConfig()",
    "mxfp8 in bf16": f"{_MX}({_IN_BF16})",
    "mxfp4 in bf16": f"{_MX}(32, {_FP4}, {_FP4}, {_IN_BF16})",
}


def _grouped_call(rng: random.Random, form: str, is_fast: bool, step: int, least: int) -> str:
    groups = rng.randint(1, 5)
    m, n, k = (16 * int(rng.choice((4, 32, 64)) ** rng.uniform(0.5, 1)) for _ in range(3))
    sizes = [step * rng.randint(least, rng.choice((64, 512)) // step) for _ in range(groups)]
    sizes[-1] += 16 - sum(sizes) % 16
    total, ends = sum(sizes), f"ends{tuple(accumulate(sizes))}"
    left, right, left_scale, right_scale = {
        "rows": ((total, k), (groups, n, k), (total,), (groups, n)),
        "columns": ((groups, m, k), (total, k), (groups, m), (total,)),
        "depth": ((m, total), (n, total), (groups * m,), (groups * n,)),
        "batch": ((groups, m, k), (groups, n, k), (groups, m), (groups, n)),
    }[form]
    operands, ends = f"e4m3{left}, e4m3{right}.mT", "None" if form == "batch" else ends
    if rng.random() < 0.25:
        recipe = "nn.functional.ScalingType.RowWise"
        scales = f"f32{left_scale}, {recipe}, f32{right_scale}, {recipe}"
        rest = f"offs={ends}, use_fast_accum={is_fast}"
        return f"nn.functional.scaled_grouped_mm({operands}, {scales}, {rest})"
    rest = f"{ends}, out_dtype=bfloat16, use_fast_accum={is_fast}"
    return f"_scaled_grouped_mm({operands}, f32{left_scale}, f32{right_scale}, {rest})"


def operator_calls() -> Iterator[str]:
    for (n, k), inner in product(((8, 128), (64, 1024), (20, 256)), (2, 4, 8)):
        yield f"_convert_weight_to_int4pack(s8({n}, {k // 2}).view(uint8), {inner})"
    rng = random.Random(0)
    for _, form, is_fast in product(range(8), ("rows", "columns", "depth", "batch"), (False, True)):
        yield _grouped_call(rng, form, is_fast, 16, 1)
    for _, is_fast in product(range(6), (False, True)):  # as a router divides its tokens
        yield _grouped_call(rng, "rows", is_fast, 1, 0)


def configuration(text: str) -> Any:
    from torchao import quantization
    from torchao.prototype.mx_formats import inference_workflow

    return eval(text, vars(inference_workflow) | vars(quantization))


def quantized_output(line: dict[str, Any], device: str) -> Any:
    return (_decoder_output if "tokens" in line else _layer_output)(line, device)


def _decoder_output(line: dict[str, Any], device: str) -> Any:
    """The logits of a Llama that transformers quantizes as it loads it."""
    import transformers

    sizes = {"vocab_size": 128, "hidden_size": 256, "intermediate_size": 512}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=4)
    model, state = transformers.LlamaForCausalLM(config), np.random.RandomState(line["seed"])
    for _, weight in sorted(model.named_parameters()):
        values = 0.04 * state.standard_normal(weight.shape) + (weight.ndim == 1)
        weight.data = torch.tensor(values, dtype=torch.float32).bfloat16()
    quantization = transformers.TorchAoConfig(configuration(line["configuration"]))
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        model = transformers.LlamaForCausalLM.from_pretrained(
            folder, dtype=torch.bfloat16, device_map=device, quantization_config=quantization
        )
    # The host's own f32 pow differs between machines.
    model.model.rotary_emb.inv_freq.copy_(torch.tensor(0.75 ** np.arange(32)).float())
    with torch.no_grad():
        return model(torch.tensor(state.randint(128, size=(1, line["tokens"]))).to(device)).logits


def _layer_output(line: dict[str, Any], device: str) -> Any:
    from torchao.quantization import quantize_

    state, (m, k, n) = np.random.RandomState(line["seed"]), line["sizes"]
    x, weights, bias = (
        torch.tensor(state.standard_normal(shape), dtype=torch.float32).bfloat16()
        for shape in ((m, k), (n, k), (n,))
    )
    layer = torch.nn.Linear(k, n, device="meta")
    layer.load_state_dict({"weight": weights, "bias": bias}, assign=True)
    model = torch.nn.Sequential(layer).to(device)
    quantize_(model, configuration(line["configuration"]))
    with torch.no_grad():
        return model(x.to(device))


def torchao_lines() -> Iterator[dict[str, Any]]:
    sizes = (128, 1024, 256), (1, 512, 512), (48, 256, 128)
    cases: list[Any] = [(name, {"sizes": each}) for name, each in product(CONFIGURATIONS, sizes)]
    cases += [(name, {"tokens": 32}) for name in _DECODERS]
    for seed, (name, rest) in enumerate(cases):
        yield {"seed": seed, "name": name, "configuration": CONFIGURATIONS[name], **rest}


def record(line: dict[str, Any]) -> dict[str, Any]:
    try:
        return line | {"sha256": operators.digest(quantized_output(line, "cuda"))}
    except Exception as error:  # torchao refuses with errors of many types
        return line | {"refused": f"{type(error).__name__}: {error}"[:120]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("operators", "torchao"))
    parser.add_argument("file", type=Path)
    given = parser.parse_args()
    if given.what == "operators":
        calls = enumerate(operator_calls())
        lines = (operators.record({"seed": seed, "call": x, "switch": ""}) for seed, x in calls)
    else:
        lines = (record(line) for line in torchao_lines())
    with given.file.open("w") as file:
        for line in lines:
            print(json.dumps(line), file=file, flush=True)


if __name__ == "__main__":
    main()
