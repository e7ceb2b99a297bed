"""The calls of random operators that `recorder.training` records."""

from __future__ import annotations

import random
from collections.abc import Iterator
from itertools import product

from recorder.elementwise import each_form

_FLOATS = ("f32", "f16", "bf16")
_LAYOUTS = """
    X; X.permute(2, 0, 1); X[:, ::2]; X[1:, :, 1:].transpose(0, 2); X.flatten()[1:]
    X.flatten()[2:]; X.flatten()[4:]; X[:, :1].transpose(0, 1)
"""
_FILLS = """
    X.uniform_(); X.uniform_(-0.3, 1.7); X.normal_(); X.normal_(0.3, 1.7); X.bernoulli_(0.3)
    X.exponential_(); X.exponential_(0.3); X.random_(-7, 100); X.random_(); X.log_normal_(0.3, 0.7)
    X.geometric_(0.1); X.cauchy_(0.3, 1.7); torch.rand_like(X); torch.randn_like(X)
    torch.randint_like(X, 77); X.sigmoid().bernoulli(); X.bernoulli_(X.sigmoid()); X.bernoulli(0.9)
    X.bernoulli_(X.sigmoid().contiguous()); torch.normal(X, 1.7); torch.normal(0.3, X.abs())
    torch.normal(X, X.abs()); F.dropout(X, 0.1); F.dropout(X); F.dropout(X, 0.3, inplace=True)
    torch.native_dropout(X, 0.7, True)
"""
_OTHERS = """
    F.dropout1d(X, 0.3); F.dropout2d(X[None], 0.3); F.dropout3d(X[None], 0.3, inplace=True)
    F.alpha_dropout(X, 0.3, True); F.feature_alpha_dropout(X, 0.3, True); F.dropout(X, 1.0)
    F.dropout(X, 0.0); F.dropout(X, 0.3, False); torch.native_dropout(X, 1.0, True)
    torch.native_dropout(X, 0.0, True); torch.native_dropout(X, 0.3, False); F.dropout(X[:0], 0.3)
    X[:0].normal_(); X[0, 0, 0].normal_(); F.dropout(X[:1].expand(3, -1, -1), 0.3); X.random_(9)
    X.random_(3, None); gradient(lambda x: F.dropout(x, 0.3), X, X); X.uniform_(1, 1.01)
    torch.nn.init.trunc_normal_(X); torch.nn.init.kaiming_uniform_(X); F.gumbel_softmax(X)
    X.bernoulli_(X[0].float().sigmoid()); X.bernoulli_(0); X.bernoulli_(1); X.normal_(0.3, 0)
    F.rrelu(X, training=True); F.rrelu(X); torch.poisson(X.abs()); X.normal_(0, -1)
    torch._standard_gamma(X.abs()); torch.binomial(X.abs().ceil(), X.sigmoid()); X.uniform_(1, 0)
    torch._sample_dirichlet(X.abs()); X.bernoulli_(1.5); X.normal_(generator=torch.Generator())
    X.normal_(generator=torch.Generator(device).manual_seed(-5)); X[:1].expand(3, -1, -1).normal_()
    X.cpu().normal_(generator=torch.Generator(device)); X.random_(0, 2**14 + 3)
"""
_SAMPLES = """
    X.multinomial(1); X.multinomial(3); X[0].multinomial(1); X.t().contiguous().t().multinomial(2)
    X.multinomial(1, True); X.multinomial(300, True); X[0].multinomial(5, True)
"""


def chosen() -> Iterator[str]:
    for t in _FLOATS:
        for x in each_form(_LAYOUTS, X=f"normal({t}, 6, 10, 24)"):
            yield from each_form(_FILLS, X=x)
        yield from each_form(_OTHERS, X=f"normal({t}, 6, 10, 24)")
        for n in (1, 257, 270336, 270338, 1081345, 2400000):
            forms = "torch.rand(X); torch.randn(X); F.dropout(torch.ones(X), 0.1)"
            yield from each_form(forms, X=f"{n}, dtype={t}, device=device")
        yield f"torch.full((2400001,), 0.3, dtype={t}, device=device).bernoulli()"
        yield f"torch.empty(2400001, dtype={t}, device=device).exponential_()"
        for shape in ("1, 7", "40, 50", "3, 1500", "2, 50257"):
            yield from each_form(_SAMPLES, X=f"normal({t}, {shape}).softmax(-1)")
    yield from each_form(_FILLS, X="normal(f64, 6, 10, 24)")
    yield from (f"torch.{f}(600000, dtype=f64, device=device)" for f in ("rand", "randn"))
    for t in ("s64", "s32", "s16", "s8", "u8", "b8"):
        forms = "X.random_(); X.random_(2); X.random_(1, None); X.bernoulli_(0.3)"
        yield from each_form(forms, X=f"ints({t}, 2, 30, 50).t()")
    yield "ints(s64, 2, 999).random_(-2**63, None)"
    for t, high in product(("s64", "s32"), ("1000", "2**28 - 6", "2**28 - 5", "2**31")):
        yield from (
            f"torch.randint(-5, {high}, ({n},), dtype={t}, device=device)" for n in (999, 600000)
        )
    yield "torch.randint(-2**62, 2**63 - 1, (999,), device=device)"
    yield from (
        f"torch.{f}(999, dtype=torch.cfloat, device=device).imag" for f in ("rand", "randn")
    )
    for n in (0, 1, 2, 3, 5, 10, 100, 1000, 4097, 30000, 30100, 100000, 600000):
        yield f"torch.randperm({n}, device=device)"
    yield from (f"[torch.randperm({n}, device=device) for _ in range(60)]" for n in (4, 20, 300))
    yield from (f"torch.randperm(200, dtype={t}, device=device)" for t in ("s32", "f16", "u8"))
    yield from each_form(
        """X.get_state(); X.manual_seed(2**40 + 3).get_state(); X.set_offset(3)
        X.set_state(torch.zeros(7, dtype=u8)); X.set_state(torch.zeros(16)); X.manual_seed(2**64)
        X.set_state(torch.ones(8, dtype=u8)).get_state(); X.set_state(torch.ones(16, dtype=u8))
        torch.rand(3, generator=X); torch.randperm(3, generator=X); X.set_state(3)""",
        X="torch.Generator(device)",
    )
    yield "torch.randperm(3, generator=torch.Generator(), device=device)"


def drawn() -> Iterator[str]:
    """Calls of any size and layout, which were not used in development."""
    choose = random.Random(0).choice
    for _ in range(400):
        sizes = [choose(range(2, choose((8, 40, 160)))) for _ in range(3)]
        x = f"normal({choose(_FLOATS)}, {sizes[0]}, {sizes[1]}, {sizes[2]})"
        yield choose(list(each_form(_FILLS, X=choose(list(each_form(_LAYOUTS, X=x))))))
    for _ in range(60):
        x = f"normal({choose(_FLOATS)}, {choose(range(1, 9))}, {choose(range(3, 9000))})"
        yield choose(list(each_form(_SAMPLES, X=f"{x}.softmax(-1)")))
    for _ in range(40):
        yield f"torch.randperm({choose(range(choose((50, 5000, 90000))))}, device=device)"
