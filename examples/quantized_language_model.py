"""What 4-bit weights cost a language model in perplexity, and how far three GPUs then disagree.

Every linear layer but the output head is quantized, and runs with the GPU's arithmetic on f16
activations. Needs `pip install transformers`; the model (270 MB) comes from Hugging Face.

    python examples/quantized_language_model.py [--text FILE] [--tokens 512] [--model NAME]
"""

import argparse
import copy
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import emugpu

SCHEMES = {
    "int4": {"scheme": "u4", "group": 64, "scale_dtype": "f16"},
    "MXFP4": {"scheme": "mxfp4"},
}
DEVICES = ["arc-140v", "arc-a770", "h100"]


class QuantizedLinear(torch.nn.Module):
    def __init__(self, linear, device, **scheme):
        super().__init__()
        self.weights = emugpu.quantize(linear.weight.T, **scheme)
        self.bias, self.device = linear.bias, device

    def forward(self, x):
        rows = x.half().flatten(0, -2)
        y = emugpu.matmul(rows, self.weights, bias=self.bias, dtype="f16", device=self.device)
        return torch.from_numpy(y).to(x.dtype).unflatten(0, x.shape[:-1])


def quantized(model, device, scheme):
    model = copy.deepcopy(model)
    for parent in list(model.base_model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, torch.nn.Linear):
                setattr(parent, name, QuantizedLinear(child, device, **SCHEMES[scheme]))
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, help="a UTF-8 file [a page of Python's manual]")
    parser.add_argument("--tokens", type=int, default=512)
    options = parser.parse_args()

    text = options.text.read_text("utf-8-sig") if options.text else topics["execmodel"]
    tokens = AutoTokenizer.from_pretrained(options.model)(text, return_tensors="pt").input_ids
    tokens = tokens[:, : options.tokens]
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()

    exact = model(tokens, labels=tokens).loss.exp()
    print(f"perplexity on {tokens.numel()} tokens\n{'f32 on the CPU':24}{exact:8.3f}")
    logits = {}
    for scheme, device in [*(("int4", device) for device in DEVICES), ("MXFP4", DEVICES[-1])]:
        output = quantized(model, device, scheme)(tokens, labels=tokens)
        logits[scheme, device], perplexity = output.logits[0], output.loss.exp()
        print(f"{f'{scheme} on {device}':24}{perplexity:8.3f}  {perplexity / exact - 1:+.1%}")

    print(f"\nint4 logits compared with those on {DEVICES[-1]}")
    for device in DEVICES[:-1]:
        ours, theirs = logits["int4", device], logits["int4", DEVICES[-1]]
        changed = (ours.argmax(1) != theirs.argmax(1)).sum()
        print(
            f"{device:10}apart by {(ours - theirs).abs().mean():.4f} on average and "
            f"{(ours - theirs).abs().max():.3f} at most; {changed} best tokens change"
        )


if __name__ == "__main__":
    with torch.no_grad():
        main()
