"""Format tags, and reorders between them."""

import ml_dtypes
import numpy as np
import pytest

from emugpu import InvalidProblem, TensorDesc, reorder
from emugpu.bmnk import Layout

TYPES = [np.float32, np.float16, ml_dtypes.bfloat16, np.int32, np.int8, np.uint8]


@pytest.mark.parametrize(
    ("tag", "shape", "padded", "strides", "elements"),
    [
        ("ab", (3, 5), (3, 5), (5, 1), 15),
        ("ba", (3, 5), (3, 5), (1, 3), 15),
        ("ba", (1, 5), (1, 5), (1, 1), 5),
        ("ba", (3, 1), (3, 1), (1, 3), 3),
        ("abc", (2, 3, 5), (2, 3, 5), (15, 5, 1), 30),
        ("acb", (2, 3, 5), (2, 3, 5), (15, 1, 3), 30),
        ("bac", (2, 3, 5), (2, 3, 5), (5, 10, 1), 30),
        ("AB16b16a", (20, 40), (32, 48), (768, 256), 1536),
        ("BA16a64b4a", (70, 100), (128, 128), (4096, 8192), 16384),
    ],
)
def test_tags_give_onednns_descriptors(tag, shape, padded, strides, elements):
    desc = TensorDesc(shape, "f32", tag=tag)
    assert (desc.padded_shape, desc.strides, desc.buffer_size) == (padded, strides, elements)


def random_desc(rng, shape, dtype):
    letters = "abcd"[: len(shape)]
    blocks = [(rng.integers(1, 5), rng.choice(list(letters))) for _ in range(rng.integers(4))]
    blocked = {letter for _, letter in blocks}
    outer = "".join(x.upper() if x in blocked else x for x in rng.permutation(list(letters)))
    return TensorDesc(shape, dtype, tag=outer + "".join(f"{size}{x}" for size, x in blocks))


def address(desc, index):
    index, offset, step = list(index), 0, 1
    for dim, size in reversed(desc.blocks):
        index[dim], inner = divmod(index[dim], size)
        offset, step = offset + inner * step, step * size
    return offset + sum(i * stride for i, stride in zip(index, desc.strides, strict=True))


def test_each_element_lands_at_its_address_and_comes_back(rng):
    for case in range(150):
        shape, dtype = tuple(map(int, rng.integers(1, 6, rng.integers(1, 5)))), TYPES[case % 6]
        values = rng.integers(1, 100, shape).astype(dtype)
        descs, buffers = [random_desc(rng, shape, dtype) for _ in range(2)], []
        for desc in descs:
            places = [address(desc, index) for index in np.ndindex(shape)]
            assert places == list(map(Layout.from_desc(desc).address, np.ndindex(shape)))
            buffers.append(np.zeros(desc.buffer_size, dtype))
            buffers[-1][places] = values.ravel()
        dirty = np.where(buffers[0] == 0, dtype(101), buffers[0])
        there = reorder(dirty, *descs)
        assert (there.dtype, there.tobytes()) == (dtype, buffers[1].tobytes()), descs
        assert reorder(there, *descs[::-1]).tobytes() == buffers[0].tobytes(), descs


def test_gaps_are_zero_and_zero_strides_broadcast():
    row = TensorDesc((2, 3), "s32", strides=(0, 1))
    pitched = TensorDesc((2, 3), "s32", strides=(4, 1))
    backwards = np.array([9, 3, 2, 1], ">i4")[::-1]
    assert reorder(backwards, row, pitched).tolist() == [1, 2, 3, 0, 1, 2, 3, 0]


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_tensors(shape):
    values = np.full(shape, 7, np.float32)
    result = reorder(values, TensorDesc(shape, "f32"), TensorDesc(shape, "s8"))
    assert result.tolist() == values.ravel().tolist()


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("s8", [0, 2, -2, 127, -128, 0]),
        ("u8", [0, 2, 0, 255, 0, 0]),
        ("s32", [0, 2, -2, 2**31 - 1, -(2**31), 0]),
        ("f16", [0.5, 1.5, -2.5, np.inf, -np.inf, np.nan]),
    ],
)
def test_types_round_to_even_and_saturate(dtype, expected):
    values = np.array([0.5, 1.5, -2.5, 3e9, -np.inf, np.nan], np.float32)
    result = reorder(values, TensorDesc((6,), "f32"), TensorDesc((6,), dtype))
    np.testing.assert_array_equal(result, expected)


PLAIN, BLOCKED = TensorDesc((3, 5), "f32"), TensorDesc((3, 5), "f32", tag="AB4b4a")
FLAT = np.zeros(15, np.float32)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((FLAT, BLOCKED, PLAIN), "too short: it has 15 elements.* takes 32"),
        ((FLAT, PLAIN, TensorDesc((5, 3), "f32")), "from_desc is 3x5 and to_desc is 5x3"),
        ((FLAT.astype(float), PLAIN, BLOCKED), "buffer is float64, but from_desc is float32"),
        ((FLAT.reshape(5, 3).T, PLAIN, BLOCKED), "expected a flat array"),
        ((FLAT, PLAIN, "ba"), "to_desc is 'ba'"),
        ((FLAT, PLAIN, TensorDesc((3, 5), "f32", strides=(0, 1))), "overlaps itself"),
        ((FLAT, *[TensorDesc((None, 5), "f32")] * 2), "run-time"),
    ],
)
def test_bad_reorders(arguments, cause):
    with pytest.raises(InvalidProblem, match=cause):
        reorder(*arguments)


@pytest.mark.parametrize("tag", ["", "a", "aa", "abc", "nchw", "Ab", "ab16a", "AB0a4b", "Ab4c"])
def test_unknown_tags(tag):
    with pytest.raises(InvalidProblem, match=f"unknown tag {tag!r}"):
        TensorDesc((3, 5), "f32", tag=tag)


def test_a_buffer_beyond_memory_is_refused():
    with pytest.raises(MemoryError, match="GiB"):
        reorder(FLAT, PLAIN, TensorDesc((3, 5), "f32", tag="AB9999999a9999999b"))


@pytest.mark.parametrize("type_", ["f8_e4m3", "f8_e5m2", "f4_e2m1", "s4", "u4"])
def test_small_types_go_there_and_back(rng, type_):
    plain, blocked = (TensorDesc((5, 6), type_, tag=tag) for tag in ("ab", "BA4a4b"))
    values = rng.integers(0, 5, 30).astype(np.float32).astype(plain.dtype)
    there = reorder(values, plain, blocked)
    assert not np.array_equal(there[:30], values)
    assert np.array_equal(reorder(there, blocked, plain), values)
