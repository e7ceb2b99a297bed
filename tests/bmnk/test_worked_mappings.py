"""Mappings of a 1-D forward convolution, with the results of oneDNN v3.11.1's own routines."""

import re

import pytest

from emugpu import InvalidProblem
from emugpu.bmnk import BlockMapper, Layout, Mapper, MappingError, Var, View

mb, g, ic, oc, ow, kw = map(Var, ["mb", "g", "ic", "oc", "ow", "kw"])
MAPPER = (
    Mapper([mb, g, ic, ow, kw], [g, oc, ic, kw], [mb, g, oc, ow])
    .with_kind("b", g)
    .with_kind("m", mb, ow)
    .with_kind("n", oc)
    .with_kind("k", ic, kw)
)


def named(operand, *blocks, **keywords):
    blocks = [(MAPPER.position(operand, variable), *rest) for variable, *rest in blocks]
    return Layout("f32", MAPPER.rank(operand), blocks, **keywords)


def gemm(rank, *blocks, **keywords):
    return Layout("f32", rank, blocks, **keywords)


def fails(label, culprit):
    return pytest.raises(MappingError, match=f"^{label}: .*{re.escape(culprit)}")


DENSE_A = named("A", (ic, 16, 1), (ow, 4, 16), (mb, 2, 64), offset=7)
GAPPED_A = named("A", (ic, 16, 1), (ow, 4, 32), (mb, 2, 256))
SPLIT_A = named("A", (ow, 6, 1), (mb, 2, 6), (ic, 2, 12))


def test_blocks_of_one_kind_merge():
    assert MAPPER.map_to_bmnk("A", "mk", DENSE_A) == gemm(2, (1, 16, 1), (0, 8, 16))
    assert MAPPER.map_to_bmnk("A", "bmk", DENSE_A) == gemm(3, (2, 16, 1), (1, 8, 16))


def test_gaps_prevent_merging():
    blocks = MAPPER.map_to_bmnk("A", ["m", "k"], GAPPED_A).blocks
    assert blocks == ((1, 16, 1), (0, 4, 32), (0, 2, 256))


def test_a_kind_that_is_not_listed():
    with fails("kind-not-listed", "(g,2,16)") as caught:
        MAPPER.map_to_bmnk("A", "mk", named("A", (ic, 16, 1), (g, 2, 16), (mb, 2, 32)))
    assert caught.value.label == "kind-not-listed"
    blocks = (ic, 16, 1), (g, 1, 16), (mb, 2, 16)
    assert MAPPER.map_to_bmnk("A", "mk", named("A", *blocks)) == gemm(2, (1, 16, 1), (0, 2, 16))
    with fails("kind-not-listed", "(g,1,16)"):
        MAPPER.map_to_bmnk("A", "mk", named("A", *blocks, normalize=False))


def test_reblocking():
    original = named("B", (oc, 8, 1), (ic, 16, 8), (kw, 3, 128))
    wanted = gemm(2, (0, 2, 1), (1, 8, 2), (0, 24, 16))
    expected = named("B", (ic, 2, 1), (oc, 8, 2), (ic, 8, 16), (kw, 3, 128))
    assert MAPPER.map_from_bmnk("B", "kn", wanted, original) == expected


def test_results_are_dense():
    result = MAPPER.map_from_bmnk("A", "mk", gemm(2, (1, 16, 1), (0, 8, 32)), GAPPED_A)
    assert result == named("A", (ic, 16, 1), (ow, 4, 16), (mb, 2, 64))


def test_splitting():
    result = MAPPER.map_from_bmnk("A", "mk", gemm(2, (0, 3, 1), (1, 2, 3), (0, 4, 6)), SPLIT_A)
    assert result == named("A", (ow, 3, 1), (ic, 2, 3), (ow, 2, 6), (mb, 2, 12))
    result = MAPPER.map_from_bmnk("A", "m", gemm(1, (0, 12, 1)), SPLIT_A)
    assert result == named("A", (ow, 6, 1), (mb, 2, 6))


@pytest.mark.parametrize(
    ("wanted", "label", "culprit"),
    [
        (gemm(2, (0, 4, 1), (1, 2, 4), (0, 3, 8)), "cannot-split", "(ow,6,1)"),
        (gemm(2, (0, 24, 1), (1, 2, 24)), "cannot-split", "(0,24,1)"),
        (gemm(2, (0, 6, 1), (1, 2, 6)), "left-over", "(mb,2,6)"),
        (gemm(2, (0, 12, 1), (1, 2, 12), offset=4), "bad-input", "offset 4"),
        (gemm(4, (0, 12, 1), (1, 2, 12)), "bad-input", "rank 4"),
        (gemm(3, (2, 12, 1)), "bad-input", "(2,12,1)"),
    ],
)
def test_failures_of_splitting(wanted, label, culprit):
    with fails(label, culprit):
        MAPPER.map_from_bmnk("A", "mk", wanted, SPLIT_A)


def test_c_from_a_and_b():
    empty = BlockMapper(MAPPER)
    queued = empty.with_blocks("A", DENSE_A.blocks).with_blocks("B", named("B", (oc, 8, 1)).blocks)
    wanted = gemm(3, (2, 4, 1), (1, 8, 4), (2, 2, 32))
    expected = named("C", (oc, 4, 1), (ow, 4, 4), (mb, 2, 16), (oc, 2, 32))
    assert [queued.map_from_bmnk("C", "bmn", wanted) for _ in range(2)] == [expected] * 2

    twice = empty.with_blocks("A", named("A", (g, 2, 1), (ow, 4, 2)).blocks)
    twice = twice.with_blocks("B", named("B", (g, 2, 1), (oc, 8, 2)).blocks)
    with fails("left-over", "(g,2,1)"):
        twice.map_from_bmnk("C", "bmn", gemm(3, (2, 8, 1), (1, 4, 8), (0, 2, 32)))


IMAGE = [(2, 16, 1), (3, 10, 16), (2, 2, 160), (1, 1, 320), (0, 4, 320)]


def view(*extents, blocks=IMAGE):
    layout = Layout("f32", 4, blocks, normalize=False)
    return View(
        dict(zip(MAPPER.variables("A"), extents, strict=True)), layout, [mb, g, ic, 2 * ow + kw]
    )


def test_a_view():
    part = view(2, 1, 8, 4, 3)
    assert part.pseudo_layout() == named("A", (ic, 8, 1), (ow, 4, 32), (kw, 3, 16), (mb, 2, 320))
    assert MAPPER.map_to_bmnk("A", "mk", part) == gemm(
        2, (1, 8, 1), (0, 4, 32), (1, 3, 16), (0, 2, 320)
    )

    whole = view(2, 1, 32, 2, 3)
    assert whole.pseudo_layout() == named(
        "A", (ic, 16, 1), (kw, 3, 16), (ow, 2, 32), (ic, 2, 160), (mb, 2, 320)
    )
    assert MAPPER.map_to_bmnk("A", "mk", whole) == gemm(
        2, (1, 48, 1), (0, 2, 32), (1, 2, 160), (0, 2, 320)
    )


def test_views_without_a_pseudo_layout():
    with fails("no-pseudo-layout", "(2,16,1)"):
        view(2, 1, 12, 4, 3).pseudo_layout()
    with fails("no-pseudo-layout", "mb"):
        view(2, 1, 8, 4, 3, blocks=IMAGE[:3]).pseudo_layout()
    with fails("no-pseudo-layout", "(3,2,1)"):
        view(1, 1, 8, 4, 3, blocks=[(3, 2, 1), (2, 8, 2), (3, 5, 16)]).pseudo_layout()


def test_a_block_with_no_kind_cannot_be_pushed():
    with fails("unknown-kind", "(ow,4,1)"):
        BlockMapper(Mapper([ow], [], [])).with_blocks("A", [(0, 4, 1)])


def test_variables_match_by_identity():
    assert (MAPPER.position("C", oc), MAPPER.kind(oc)) == (2, "n")
    assert (MAPPER.position("C", Var("oc")), MAPPER.kind(Var("oc"))) == (-1, None)


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda: MAPPER.with_kind("b", g), "g already has the kind b"),
        (lambda: MAPPER.with_kind("x", Var("x")), "unknown kind 'x'"),
        (lambda: MAPPER.rank("D"), "unknown operand 'D'"),
        (lambda: MAPPER.map_to_bmnk("C", "mn", gemm(5, (4, 2, 1))), "C has no dim 4"),
        (lambda: gemm(2, (2, 4, 1)), r"\(2,4,1\) is not a block"),
        (lambda: gemm(2, (0, 0, 1)), r"\(0,0,1\) is not a block"),
        (lambda: gemm(1, (0, 6, 1)).split(0, 4), r"4 does not divide \(0,6,1\)"),
        (lambda: View({mb: 2, ow: 2, kw: 2}, gemm(1), [mb + ow + kw]), "at most two"),
        (lambda: View({mb: 2}, gemm(2), [mb]), "1 indices for a layout of rank 2"),
    ],
)
def test_misuse_is_refused(action, cause):
    with pytest.raises(InvalidProblem, match=cause):
        action()


def test_everything_prints():
    assert str(DENSE_A) == "f32 (2,16,1) (3,4,16) (0,2,64) + 7"
    assert str(MAPPER).endswith("b = [g]; m = [mb, ow]; n = [oc]; k = [ic, kw]")
    assert str(view(2, 1, 8, 4, 3)).startswith("[mb, g, ic, 2 * ow + kw] for mb 0..2, g 0..1")
    assert "m: (ow,4,16) (mb,2,64); n: empty" in str(
        BlockMapper(MAPPER).with_blocks("A", DENSE_A.blocks)
    )
    assert str((ow - (kw + 1)) // 2) == "(ow - (kw + 1)) // 2"
