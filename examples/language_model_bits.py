"""Prints the hash of every logit of a language model's greedy decoding. It downloads the model.

python examples/language_model_bits.py cuda    # on a GPU, which needs no emugpu
python examples/language_model_bits.py h100    # on any CPU, with that GPU's bits
python examples/language_model_bits.py cpu     # on the CPU, with PyTorch's own kernels
"""

import argparse
import contextlib
import hashlib

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPT = "The first computers filled whole rooms, and"


def arithmetic_of(device):
    if device in ("cuda", "cpu"):
        return contextlib.nullcontext()
    import emugpu

    return emugpu.torch.emulate(device, compare=False, strict=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("device", help="cuda, cpu, or a GPU to emulate")
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument("--dtype", default="float16", choices=("float16", "bfloat16", "float32"))
    given = parser.parse_args()

    place = "cuda" if given.device == "cuda" else "cpu"
    model = AutoModelForCausalLM.from_pretrained(given.model, dtype=given.dtype).to(place)
    tokenizer = AutoTokenizer.from_pretrained(given.model)
    prompt = tokenizer(PROMPT, return_tensors="pt").to(place)
    with arithmetic_of(given.device):
        output = model.generate(
            **prompt,
            max_new_tokens=64,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
    print(tokenizer.decode(output.sequences[0]))
    print(hashlib.sha256(torch.cat(output.logits).cpu().numpy()).hexdigest()[:16])


if __name__ == "__main__":
    main()
