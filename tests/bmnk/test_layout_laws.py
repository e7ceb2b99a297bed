"""Laws of layouts, views and mappers, checked at every element of small random cases."""

import itertools
import math

import numpy as np
import pytest

from emugpu.bmnk import Layout, Mapper, MappingError, Var, View

VARIABLES = [Var(name) for name in "pqrs"]


def random_layout(rng, rank=4, count=5):
    blocks, stride = [], 1
    for _ in range(rng.integers(count + 1)):
        size = int(rng.integers(1, 5))
        blocks.append((int(rng.integers(rank)), size, stride))
        stride *= size * int(rng.choice([1, 1, 1, 2]))
    return Layout("f16", rank, blocks, offset=int(rng.integers(9)), normalize=False)


def random_mapper(rng):
    return Mapper(VARIABLES, [], [], [(v, str(rng.choice(list("bmk")))) for v in VARIABLES])


def addresses(layout):
    return [layout.address(index) for index in np.ndindex(layout.shape)]


def test_normalising_and_splitting_keep_every_address(rng):
    for _ in range(100):
        layout = random_layout(rng)
        assert addresses(layout.normalized()) == addresses(layout)
        assert layout.normalized().normalized() == layout.normalized()
        for position, block in enumerate(layout.blocks):
            halves = layout.split(position, math.gcd(block.size, 2))
            assert len(halves.blocks) == len(layout.blocks) + 1
            assert addresses(halves) == addresses(layout)


def test_mapping_to_bmnk_keeps_every_address(rng):
    for _ in range(200):
        layout, mapper = random_layout(rng), random_mapper(rng)
        mapped = mapper.map_to_bmnk("A", "bmk", layout)
        for digits in itertools.product(*(range(block.size) for block in layout.blocks)):
            own, gemm = [0] * 4, [0] * 3
            for (dim, size, _), digit in reversed(list(zip(layout.blocks, digits, strict=True))):
                kind = "bmk".index(mapper.kind(VARIABLES[dim]))
                own[dim], gemm[kind] = own[dim] * size + digit, gemm[kind] * size + digit
            assert mapped.address(gemm) == layout.address(own) - layout.offset


def test_mapping_back_keeps_every_extent(rng):
    reblocked = 0
    for _ in range(300):
        layout, mapper = random_layout(rng), random_mapper(rng)
        mapped = mapper.map_to_bmnk("A", "bmk", layout)
        assert mapper.map_from_bmnk("A", "bmk", mapped, layout).shape == layout.shape
        shuffled = Layout("f16", 3, [mapped.blocks[i] for i in rng.permutation(len(mapped.blocks))])
        try:
            back = mapper.map_from_bmnk("A", "bmk", shuffled, layout)
        except MappingError as error:
            assert error.label == "cannot-split"  # noqa: PT017
            continue
        reblocked += 1
        assert back.shape == layout.shape
        assert sorted(addresses(back)) == list(range(math.prod(layout.shape)))
    assert reblocked > 200


def test_a_pseudo_layout_addresses_what_the_view_shows(rng):
    # The identity is the view's last variable and the tensor's first dim.
    out, tap, channel = Var("ow"), Var("kw"), Var("ic")
    layout = Layout("f32", 2, [(0, 4, 1), (1, 30, 4), (0, 2, 120)])
    for _ in range(50):
        stride, dilation, outputs, taps = map(int, rng.integers(1, 4, 4))
        extents = {out: outputs, tap: taps, channel: int(rng.choice([1, 2, 4, 8]))}
        view = View(extents, layout, [channel, stride * out - 1 + tap * dilation], {out: 1})
        pseudo, origin = view.pseudo_layout(), layout.address(view.tensor_index((0, 0, 0)))
        assert pseudo.shape == view.shape
        for index in np.ndindex(view.shape):
            assert origin + pseudo.address(index) == layout.address(view.tensor_index(index))


def test_on_a_tie_the_later_variable_lies_inside():
    p, q = VARIABLES[:2]
    view = View({p: 3, q: 3}, Layout("f32", 1, [(0, 9, 1)]), [2 * p + q])
    assert view.pseudo_layout().blocks == ((1, 3, 1), (0, 3, 2))


def test_an_idle_block_does_not_keep_others_apart():
    p, q = VARIABLES[:2]
    layout = Layout("f32", 2, [(0, 4, 1), (1, 1, 4), (0, 3, 4)], normalize=False)
    assert View({p: 6, q: 1}, layout, [p, q]).pseudo_layout().blocks == ((0, 6, 1),)


P, Q = VARIABLES[:2]


@pytest.mark.parametrize(
    ("index", "steps"),
    [
        (2 * P - 1 + Q * 3, (2, 3)),
        (5 - P, (-1, 0)),
        ((4 * P + 1 - Q) // 2, (2, None)),
        ((4 * P + Q) % 2, (0, None)),
        (P * Q, (None, None)),
    ],
    ids=str,
)
def test_steps(index, steps):
    assert (index.step(P), index.step(Q)) == steps


def test_unknown_strides_spread_and_never_merge():
    view = View({P: 4, Q: 2}, Layout("f32", 1, [(0, 9, 8)]), [(P - 2 * Q) // 2])
    assert view.pseudo_layout().blocks == ((0, 4, None), (1, 2, -8))
    halves = Layout("f32", 1, [(0, 4, None)]).split(0, 2).normalized()
    assert str(halves) == "f32 (0,2,?) (0,2,?)"
    assert halves.address([1]) is None
