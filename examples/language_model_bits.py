"""Measures how much of a bf16 language model's forward pass on a GPU a CPU reproduces exactly.

    python examples/language_model_bits.py record pass.pt [--model NAME]     # on the GPU
    python examples/language_model_bits.py compare pass.pt [--device h100]

`record` needs only PyTorch and transformers. It runs a prompt and then one more token, and keeps
each linear layer's input, the other operators of the first layers, and the logits. NAME is a
Hugging Face model, or one of the configurations below, which get seeded random weights.
"""

import argparse
import hashlib
import inspect
from collections import Counter

import numpy as np
import torch
import transformers
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils._pytree import tree_leaves, tree_map_only

FIELDS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
FIELDS += ("num_key_value_heads", "vocab_size")
RANDOM_MODELS = {"small": (576, 1536, 30, 9, 3, 49152), "wide": (2048, 8192, 4, 32, 8, 16384)}
PROMPT, OTHER_OPERATORS = 32, 64
LINEAR = torch.nn.functional.linear


def build(name):
    if name not in RANDOM_MODELS:
        return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).eval()
    sizes = dict(zip(FIELDS, RANDOM_MODELS[name], strict=True))
    config = transformers.LlamaConfig(**sizes, tie_word_embeddings=True)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    rng = np.random.default_rng(0)  # PyTorch's own numbers depend on the processor
    for _, weight in sorted(model.named_parameters()):
        values = torch.from_numpy(rng.standard_normal(weight.shape, np.float32))
        weight.data.copy_(values * 0.02 if weight.ndim > 1 else 1 + values * 0.125)
    return model


def logits_of(model):
    """Returns the logits of the prompt, followed by those of one more token."""
    tokens = (torch.arange(PROMPT + 1, device=model.device)[None] * 397 + 11) % 16000
    cache = transformers.DynamicCache(config=model.config)
    keyword = (
        "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    )
    parts = [model(part, **{keyword: cache}).logits[0] for part in tokens.split(PROMPT, 1)]
    return torch.cat(parts).cpu()


def digest(tensor):
    return hashlib.sha256(tensor.cpu().contiguous().view(torch.uint8).numpy()).hexdigest()


class Recorder(TorchFunctionMode):
    def __init__(self, model):
        super().__init__()
        self.names = {id(weight): name for name, weight in model.named_parameters()}
        self.linears, self.others, self.copies = [], [], {}

    def kept(self, tensor):
        return self.copies.setdefault((digest(tensor), tensor.shape, tensor.stride()), tensor.cpu())

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        given = tree_leaves((args, kwargs))
        tensors = [x for x in given if isinstance(x, torch.Tensor)]
        if function is LINEAR:
            parameters = [self.names.get(id(x)) for x in args[1:]]
            self.linears.append((self.kept(args[0]), parameters, digest(result)))
        elif (
            len(self.others) < OTHER_OPERATORS
            and isinstance(result, torch.Tensor)
            and result.is_floating_point()
            and result.ndim
            and not any(
                x.untyped_storage().data_ptr() == result.untyped_storage().data_ptr()
                for x in tensors
            )
            and all(
                x is None or isinstance(x, torch.Tensor | int | float | torch.dtype) for x in given
            )
            and all(0 < x.numel() < 2**20 for x in tensors)
        ):
            call = tree_map_only(torch.Tensor, self.kept, (args, kwargs, result))
            self.others.append((resolve_name(function), *call))
        return result


def record(options):
    model = build(options.model).cuda()
    with Recorder(model) as recorder:
        logits = logits_of(model)
    found = {"model": options.model, "logits": logits, "linears": recorder.linears}
    source = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    torch.save(found | {"others": recorder.others, "source": source}, options.file)


def compare(options):
    import emugpu

    found = torch.load(options.file, weights_only=True)
    model = build(found["model"])
    print(f"{found['model']}, recorded on {found['source']}")
    parameters, tally = dict(model.named_parameters()), Counter()
    for x, names, expected in found["linears"]:
        with emugpu.torch.emulate(options.device, compare=False) as report:
            exact = digest(LINEAR(x, *map(parameters.get, names))) == expected
        phase, warned = (
            "prompt" if x.shape[-2] > 1 else "one token",
            report.layers[0].evidence.notes,
        )
        tally[phase, "all"] += 1
        tally[phase, "exact"] += exact
        tally[phase, "silent"] += not exact and not warned
        tally[phase, "cpu"] += digest(LINEAR(x, *map(parameters.get, names))) == expected
    for phase in ("prompt", "one token"):
        print(
            f"linear layers, {phase}: {tally[phase, 'exact']} of {tally[phase, 'all']} exact "
            f"on the GPU's inputs, and {tally[phase, 'silent']} misses without a warning; "
            f"PyTorch's CPU kernels have {tally[phase, 'cpu']}"
        )

    print("other operators, in the order of their first calls, on the GPU's inputs:")
    wrong, outputs = Counter(), Counter()
    with emugpu.torch.emulate(options.device, compare=False):
        for name, args, kwargs, expected in found["others"]:
            function = torch
            for part in name.split(".")[1:]:
                function = getattr(function, part)
            name = f"{name} ({str(expected.dtype).removeprefix('torch.')})"
            wrong[name] += int((function(*args, **kwargs) != expected).sum())
            outputs[name] += expected.numel()
        emulated = logits_of(model)
    for name, count in outputs.items():
        print(f"    {name}: " + (f"{wrong[name]} of {count} differ" if wrong[name] else "exact"))

    expected = found["logits"].float()
    for name, logits in ((options.device, emulated), ("PyTorch's CPU kernels", logits_of(model))):
        print(
            f"logits, {name}: {(logits == expected).float().mean():.1%} equal, at most "
            f"{(logits - expected).abs().max():.3g} apart where the largest is "
            f"{expected.abs().max():.3g}; the same best token at "
            f"{(logits.argmax(1) == expected.argmax(1)).sum()} of {len(logits)} positions"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("step", choices=("record", "compare"))
    parser.add_argument("file")
    parser.add_argument("--model", default="small", help=f"{' or '.join(RANDOM_MODELS)}, or a name")
    parser.add_argument("--device", default="h100")
    options = parser.parse_args()
    with torch.no_grad():
        (record if options.step == "record" else compare)(options)


if __name__ == "__main__":
    main()
