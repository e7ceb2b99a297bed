"""How an Intel GPU's f16 accumulation moves the logits of a sentiment classifier.

The same f16 weights run twice: with PyTorch's CPU kernels, which sum in f32, and with the GPU's,
which sum in f16. Needs `pip install transformers`; the model (270 MB) comes from Hugging Face.

    python examples/distilbert_f16.py [--device uhd-630] [--layers] [SENTENCE...]
"""

import argparse

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import emugpu

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = [
    "A warm, clever film that earns every laugh.",
    "Two hours that I would like to have back.",
    "The plot is thin, but the cast nearly saves it.",
    "It is a film.",
    "Not as bad as I feared, not as good as I hoped.",
    "The ending is long.",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--device", default="iris-xe-96")
    parser.add_argument("--layers", action="store_true", help="print the report of every layer")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    inputs = tokenizer(options.sentences, padding=True, truncation=True, return_tensors="pt")
    model = AutoModelForSequenceClassification.from_pretrained(MODEL).eval()
    with torch.inference_mode():
        exact = model(**inputs).logits
        model.half()
        on_cpu = model(**inputs).logits.float()
        with emugpu.torch.emulate(device=options.device) as report:
            on_gpu = model(**inputs).logits.float()

    print(f"The positive class's logit\n{'f32':>8} {'f16, CPU':>9} {'f16, GPU':>9}")
    for row, sentence in enumerate(options.sentences):
        print(f"{exact[row, 1]:8.4f} {on_cpu[row, 1]:9.4f} {on_gpu[row, 1]:9.4f}  {sentence}")
    print()
    for name, logits in (("f32 sums (CPU)", on_cpu), (f"f16 sums ({options.device})", on_gpu)):
        moved = (logits - exact).abs().max()
        changed = (logits.argmax(1) != exact.argmax(1)).sum()
        print(f"{name}: logits move by up to {moved:.4f}; {changed} labels change")
    worst = max(report.layers, key=lambda layer: layer.relative_error)
    print(f"largest error in one matmul: {worst.relative_error:.1e}, in {worst.name}")
    if options.layers:
        print(f"\n{report}")


if __name__ == "__main__":
    main()
