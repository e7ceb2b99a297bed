"""An ordinary CUDA script that prints hashes: random weights, dropout, autocast and sampling.

python examples/seeded_program.py                                 # on a GPU
emugpu exec --device h100 -- python examples/seeded_program.py    # on any CPU
"""

import hashlib

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, VOCABULARY = 768, 12, 4096


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.project, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        widen, narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.LayerNorm(WIDTH), widen, nn.GELU(), narrow, nn.Dropout(0.1))

    def forward(self, x):
        heads = self.project(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.feed(x)


def show(name, tensor):
    bits = tensor.detach().cpu().flatten().view(torch.uint8).numpy()
    print(f"{name:8}{hashlib.sha256(bits).hexdigest()[:16]}")


def main():
    torch.manual_seed(0)
    with torch.device("cuda"):
        layers = nn.Embedding(VOCABULARY, WIDTH), Block(), Block(), nn.LayerNorm(WIDTH)
        model = nn.Sequential(*layers, nn.Linear(WIDTH, VOCABULARY))
    show("weights", nn.utils.parameters_to_vector(model.parameters()))

    tokens = torch.randint(VOCABULARY, (2, 65), device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        logits = model(tokens[:, :-1])
        loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    show("logits", logits)
    show("loss", loss)

    text = tokens[:1, :8]
    with torch.inference_mode(), torch.autocast("cuda"):
        for _ in range(8):
            chances = (model.eval()(text)[:, -1] / 0.7).softmax(-1)
            text = torch.cat([text, torch.multinomial(chances, 1)], dim=1)
    show("chances", chances)
    show("text", text)
    show("noise", torch.randn(1000, device="cuda") + torch.rand(1000, device="cuda"))


if __name__ == "__main__":
    main()
