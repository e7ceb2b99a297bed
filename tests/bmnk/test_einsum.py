"""Contractions: NumPy's values, `matmul`'s bits, and no needless copies."""

import numpy as np
import oracle
import pytest

import emugpu
from emugpu import Binary, Dropout, Eltwise, InvalidProblem, PRelu, Sum

# Each random case compiles a kernel of its own.
OPENCL = pytest.param("opencl", marks=[pytest.mark.opencl, pytest.mark.slow])
BACKENDS = pytest.mark.parametrize("backend", ["emulator", OPENCL], indirect=True)


def integers(rng, shape, dtype=np.float32):
    return np.asarray(rng.integers(-4, 5, shape)).astype(dtype)


def normal(rng, shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def random_contraction(rng):
    """With repeated indices, lone sums, broadcasts, ellipses and implicit outputs."""
    letters = list("abcdXY")
    sizes = {letter: int(rng.choice([1, 2, 3, 4, 5])) for letter in letters}
    hidden = [int(size) for size in rng.integers(1, 4, rng.choice([0, 0, 1, 2]))]
    terms, shapes = [], []
    for _ in range(2):
        term = list(rng.choice(letters, rng.integers(5), replace=rng.random() < 0.3))
        own = {letter: 1 if rng.random() < 0.1 else size for letter, size in sizes.items()}
        shape = [own[letter] for letter in term]
        if hidden:
            place = rng.integers(len(term) + 1)
            term.insert(place, "...")
            shape[place:place] = hidden[rng.integers(len(hidden) + 1) :]
        terms.append("".join(term))
        shapes.append(tuple(shape))
    used = sorted(set("".join(terms)) - {"."})
    output = [*rng.permutation(used)[: rng.integers(len(used) + 1)], *["..."] * bool(hidden)]
    arrow = "->" + "".join(rng.permutation(output)) if rng.random() < 0.8 else ""
    return ",".join(terms) + arrow, shapes


@BACKENDS
def test_random_contractions_equal_numpys(rng, scrambled, backend):
    for case in range(400 if backend == "emulator" else 50):
        subscripts, shapes = random_contraction(rng)
        dtype = np.int8 if case % 4 == 3 else np.float32
        a, b = (scrambled(integers(rng, shape, dtype)) for shape in shapes)
        wide = np.int32 if dtype == np.int8 else dtype
        expected = np.einsum(subscripts, a.astype(wide), b.astype(wide))
        out = scrambled(np.zeros_like(expected)) if case % 3 == 0 else None
        result = emugpu.einsum(subscripts, a, b, out=out, backend=backend)
        assert out is None or result is out
        np.testing.assert_array_equal(result, expected, f"{subscripts} {shapes}", strict=True)


def test_random_attributes_follow_the_users_dims(rng, scrambled):
    def broadcast(shape):
        shape = [size if rng.random() < 0.5 else 1 for size in shape]
        return scrambled(integers(rng, shape[rng.integers(len(shape) + 1) :]))

    for _ in range(150):
        subscripts, shapes = random_contraction(rng)
        a, b = (scrambled(integers(rng, shape)) for shape in shapes)
        product = np.einsum(subscripts, a, b)
        bias, factor, slope = (broadcast(product.shape) for _ in range(3))
        out = scrambled(integers(rng, product.shape))
        expected = (product + bias + 2 * out) * factor
        post_ops = [Sum(2), Binary("mul", factor), PRelu(slope)]
        emugpu.einsum(subscripts, a, b, out=out, bias=bias, post_ops=post_ops)
        np.testing.assert_array_equal(out, np.where(expected > 0, expected, expected * slope))


@pytest.mark.parametrize(
    ("subscripts", "first", "second"),
    [
        ("i,i", (5,), (5,)),
        ("i,j", (3,), (4,)),
        (",", (), ()),
        (" i j , j -> i ", (3, 4), (4,)),
        ("ii,ij->j", (4, 4), (4, 3)),
        ("ij,jk->k", (3, 4), (4, 5)),
        ("ij,kl->", (3, 4), (2, 5)),
        ("Bj,ja", (3, 4), (4, 5)),
        ("...ij,...jk", (2, 1, 2, 3, 4), (5, 1, 4, 2)),
        ("ij,jk->ki", (3, 0), (0, 5)),
        ("aij,jkb->abki", (2, 0, 4), (4, 5, 2)),
        ("ijl,lkj->ik", (3, 2, 0), (0, 5, 2)),
    ],
)
def test_corners_of_the_notation(rng, subscripts, first, second):
    a, b = integers(rng, first), integers(rng, second)
    result, expected = emugpu.einsum(subscripts, a, b), np.einsum(subscripts, a, b)
    assert type(result) is type(expected)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    "dtype", [np.float32, np.float16, oracle.BF16], ids=lambda t: np.dtype(t).name
)
def test_attention_has_matmuls_bits(rng, backend, dtype):
    q, k = (normal(rng, (2, length, 3, 70), dtype) for length in (9, 11))
    options = {"output_scale": 0.3, "post_ops": [Eltwise("relu", 0.1)]}
    expected = oracle.matmul(q.transpose(0, 2, 1, 3), k.transpose(0, 2, 3, 1), **options)
    result = emugpu.einsum("bqhd,bkhd->bhqk", q, k, backend=backend, **options)
    oracle.assert_same_bits(result, expected)
    assert result.flags.c_contiguous


def test_k_runs_in_the_first_operands_order(rng):
    a, b = normal(rng, (4, 30, 50)), normal(rng, (50, 30, 6))
    by_a = oracle.matmul(a.reshape(4, -1), b.transpose(1, 0, 2).reshape(-1, 6))
    by_b = oracle.matmul(a.transpose(0, 2, 1).reshape(4, -1), b.reshape(-1, 6))
    assert not np.array_equal(by_a, by_b)
    oracle.assert_same_bits(emugpu.einsum("mxy,yxn->mn", a, b), by_a)
    oracle.assert_same_bits(emugpu.einsum("myx,yxn->mn", a.transpose(0, 2, 1), b), by_b)


def test_scales_and_zero_points_follow_their_tensors(rng):
    a, b = integers(rng, (2, 3, 8), np.int8), integers(rng, (4, 5, 8), np.int8)
    per_head, per_row = 2.0 ** integers(rng, (4, 1, 1)), integers(rng, (3, 1), np.int32)
    result = emugpu.einsum(
        "bsd,hkd->bhsk", a, b, scales={"weights": per_head}, zero_points={"src": per_row, "dst": 3}
    )
    np.testing.assert_array_equal(result, np.einsum("bsd,hkd->bhsk", a - per_row, b * per_head) + 3)


def test_dropout_does_not_depend_on_strides(rng, scrambled):
    a, b = normal(rng, (3, 4, 8)), normal(rng, (8, 5))
    expected = oracle.matmul(a.reshape(12, 8), b, dropout=Dropout(0.5, 7)).reshape(3, 4, 5)
    for _ in range(10):
        mask = scrambled(np.zeros((3, 4, 5), np.uint8))
        result = emugpu.einsum("bsd,dn->bsn", scrambled(a), b, dropout=Dropout(0.5, 7, mask))
        oracle.assert_same_bits(result, expected)
        np.testing.assert_array_equal(mask, expected != 0)


def test_only_an_operand_that_needs_it_is_copied(rng, allocated):
    def copied(subscripts, a, b):
        size = np.einsum(subscripts, a, b).nbytes
        return allocated(lambda: emugpu.einsum(subscripts, a, b)) - size

    big, small = normal(rng, (16, 16, 16, 64)), normal(rng, (16, 3, 64, 16))
    for subscripts, a, b in [
        ("bqhd,bkdh->bhqk", big, small),
        ("bqhd,bkdh->kqbh", big[::2, ::-1], small[::2]),
        ("xyzd,dn->xyzn", big.transpose(2, 0, 1, 3), small[0, 0]),
        ("nd,xyzd->zynx", small[0, 0].T, big),
        ("iizd,dn->izn", big[:, :, :1], small[0, 0]),
    ]:
        assert copied(subscripts, a, b) < 3000, subscripts
    assert copied("mxyd,xndy->mn", big, small) == pytest.approx(small.nbytes, abs=5000)


def test_out_may_be_an_operand(rng):
    a, b = integers(rng, (3, 4, 4)), integers(rng, (4, 4))
    for subscripts in ("xij,jk->xik", "xij,jk->xki"):
        expected, out = np.einsum(subscripts, a, b), a.copy()
        np.testing.assert_array_equal(emugpu.einsum(subscripts, out, b, out=out), expected)


def test_packed_records_and_swapped_bytes(rng):
    records = np.zeros((3, 4, 5), [("flag", "u1"), ("value", ">f4")])
    records["value"], b = integers(rng, (3, 4, 5)), integers(rng, (5, 2))
    expected = np.einsum("abk,kn->nab", records["value"], b)
    np.testing.assert_array_equal(emugpu.einsum("abk,kn->nab", records["value"], b), expected)


A, B = np.ones((3, 4), np.float32), np.ones((4, 5), np.float32)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("i1,jk", A, B), "unexpected '1'"),
        (("ij,jk->i->k", A, B), "unexpected '-'"),
        (("ij,jk->i,k", A, B), "unexpected ','"),
        (("i..,jk", A, B), r"unexpected '\.'"),
        (("ié,jk", A, B), "unexpected 'é'"),
        (("...i...,jk", A, B), "more than one"),
        (("ij,jk->ii", A, B), "repeats the index 'i'"),
        (("ij,jk->iz", A, B), "'z' is in neither operand"),
        (("...j,jk->k", A, B), "output needs a '...'"),
        (("ijl,jk", A, B), "name 3 dims, but the first operand has 2"),
        (("ij,j", A, B), "name 1 dims, but the second operand has 2"),
        (("ij,kj", A, B), "the index 'j' is both 4 and 5"),
        (("ii,jk", A, B), "the index 'i' is both 3 and 4"),
        (("...,...", A, B), "a dim of '...' is both 3 and 4"),
        (("ij,jk,kl", A, B, B.T), "3 operands; expected exactly two"),
        (("ij,jk,kl", A, B), "3 operands; expected exactly two"),
        (("ij->j", A), "1 operand; expected exactly two"),
        ((A, [0, 1], B, [1, 2]), "expected a string"),
        (("ij,jk", A.astype(float), B), "src is float64.*astype"),
        (("ij,jk", emugpu.TensorDesc((3, 4), "f32"), B), "no data"),
        (("...,...", *[np.ones((1,) * 11, np.float32)] * 2), "at most 10"),
    ],
)
def test_bad_contractions(arguments, cause):
    with pytest.raises(InvalidProblem, match=cause):
        emugpu.einsum(*arguments)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"out": np.ones((3, 5), np.float32)}, "out has shape 3x5; expected the result's 5x3"),
        ({"out": np.broadcast_to(A[0, 0], (5, 3))}, "out is read-only"),
        ({"bias": B[0]}, "bias has shape 5, which does not broadcast to 5x3"),
        ({"post_ops": [Sum()]}, "out must be given"),
    ],
)
def test_bad_options_are_named_in_the_users_dims(options, cause):
    with pytest.raises(InvalidProblem, match=cause):
        emugpu.einsum("ij,jk->ki", A, B, **options)


def test_a_result_beyond_memory_is_refused():
    long = np.broadcast_to(np.float32(1), (2**22,))
    with pytest.raises(MemoryError, match="the result, 4194304x4194304"):
        emugpu.einsum("i,j", long, long)
