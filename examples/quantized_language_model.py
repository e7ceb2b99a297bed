"""What 4-bit weights cost a language model in perplexity, and how far three GPUs then disagree.

Every linear layer but the output head is quantized, and the model runs in f16 with the GPU's
arithmetic. Needs `pip install transformers`; the model (270 MB) comes from Hugging Face.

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


def run_quantized(model, tokens, device, scheme):
    model = emugpu.torch.quantize(copy.deepcopy(model).half(), **SCHEMES[scheme], skip="lm_head")
    with emugpu.torch.emulate(device, compare=False):
        return model(tokens, labels=tokens)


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
        output = run_quantized(model, tokens, device, scheme)
        logits[scheme, device], perplexity = output.logits[0].float(), output.loss.exp()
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
