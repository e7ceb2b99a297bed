"""The bridge's own conversions ignore the caller's floating-point mode."""

import pytest
from conformance.float_modes import float_mode, in_each_mode

import emugpu

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow


@in_each_mode
def test_products_and_their_reported_errors_ignore_the_mode(mode):
    a, b, c = torch.randn(3, 16, 16)
    tiny, heads = a * 2.0**-130, a.half()[None, None]

    def outcome():
        with emugpu.torch.emulate("h100+cublas", strict=True) as report:
            results = [torch.addmm(c, a, b, alpha=0.1, beta=0.7), tiny @ b]
            results.append(torch.nn.functional.scaled_dot_product_attention(heads, heads, heads))
        return [x.numpy().tobytes() for x in results], [x.error for x in report.layers]

    expected = outcome()
    with float_mode(mode):
        assert outcome() == expected
