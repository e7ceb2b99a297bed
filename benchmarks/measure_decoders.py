"""Times transformers' decoders on an NVIDIA GPU, under CUDA graphs, with random bf16 weights.

    python benchmarks/measure_decoders.py decoders.json [--kernels kernels.json]

It needs only PyTorch and transformers. `emugpu predict` takes its constants from the runs marked
"fit", and is judged on the others.
"""

import argparse
import json
import statistics
import sys

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

FIELDS = ("model_type", "hidden_size", "intermediate_size", "num_hidden_layers")
FIELDS += ("num_attention_heads", "num_key_value_heads", "head_dim", "vocab_size")
# A configuration, its use, and each run's batch and prompt.
DECODERS = [
    (("llama", 576, 1536, 30, 9, 3, 64, 49152), "fit", [(1, 512), (16, 1024)]),
    (("qwen2", 1536, 8960, 28, 12, 2, 128, 151936), "fit", [(1, 128), (2, 4096)]),
    (("llama", 4096, 11008, 32, 32, 32, 128, 32000), "fit", [(1, 512), (4, 2048)]),
    (("llama", 2048, 8192, 16, 32, 8, 64, 128256), "held out", [(1, 512), (8, 1024)]),
    (("qwen3", 2560, 9728, 36, 32, 8, 128, 151936), "held out", [(1, 512), (4, 2048)]),
    (("llama", 4096, 14336, 32, 32, 8, 128, 128256), "held out", [(1, 512), (32, 256)]),
]


def graph_seconds(step):
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    times = []
    for _ in range(6):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return statistics.median(times[1:])


def kernels_of(step):
    """Each operator's name, shapes, calls and seconds on the GPU."""
    with torch.profiler.profile(record_shapes=True) as profile:
        step()
        torch.cuda.synchronize()
    return [
        [each.key, str(each.input_shapes), each.count, each.self_device_time_total / 1e6]
        for each in profile.key_averages(group_by_input_shape=True)
        if each.key.startswith("aten::") and each.self_device_time_total
    ]


def steps_of(model, batch, prompt):
    tokens = torch.randint(model.config.vocab_size, (batch, prompt), device="cuda")
    positions = torch.arange(prompt + 1, device="cuda")[None]

    def run(part, at, cache):
        model(part, position_ids=at, past_key_values=cache, logits_to_keep=1)
        return cache

    def prefill():
        return run(tokens, positions[:, :-1], transformers.DynamicCache(config=model.config))

    cache = prefill()
    held = [(layer.keys, layer.values) for layer in cache.layers]

    def decode():
        for layer, (keys, values) in zip(cache.layers, held, strict=True):
            layer.keys, layer.values = keys, values
        run(tokens[:, :1], positions[:, -1:], cache)

    return {"prefill": prefill, "decode": decode}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output")
    parser.add_argument("--kernels", help="also save each operator's time in the runs to fit")
    options = parser.parse_args()
    # Under a name of its own it gets no mask, which transformers would build during a capture.
    transformers.AttentionInterface.register("unmasked", sdpa_attention_forward)
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    found = {"source": f"{torch.cuda.get_device_name()}, {versions}", "runs": []}
    kernels = []
    for values, use, sizes in DECODERS:
        fields = dict(zip(FIELDS, values, strict=True))
        with torch.device("cuda"):
            model = transformers.AutoModelForCausalLM.from_config(
                transformers.AutoConfig.for_model(**fields),
                dtype=torch.bfloat16,
                attn_implementation="unmasked",
            ).eval()
        for batch, prompt in sizes:
            run = {"config": fields, "use": use, "batch": batch, "prompt": prompt}
            for phase, step in steps_of(model, batch, prompt).items():
                run[f"{phase}_seconds"] = float(f"{graph_seconds(step):.5g}")
                if options.kernels and use == "fit":
                    kernels.append([len(found["runs"]), phase, kernels_of(step)])
            found["runs"].append(run)
            print(run, file=sys.stderr, flush=True)
            for path, content in ((options.output, found), (options.kernels, kernels)):
                if path:
                    with open(path, "w") as file:
                        json.dump(content, file, indent=1)


if __name__ == "__main__":
    with torch.no_grad():
        main()
