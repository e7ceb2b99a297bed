"""Jumps, and lanes that diverge and join again."""

import numpy as np
from numpy.testing import assert_array_equal
from xe.harness import everywhere, run

pytestmark = everywhere


def _inputs(rng):
    """Threads whose lanes differ, and threads whose lanes all agree."""
    return np.vstack([rng.integers(0, 12, (6, 16)), np.arange(12).repeat(16).reshape(12, 16)])


def _check(arch, rng, text, function):
    a = _inputs(rng).astype("i4")
    slots = run(arch, f"{text}\nadd (16) @b:d @b:d 1000:w", {"a": a}, items=14)
    expected = np.vectorize(function)(a) + 1000
    assert_array_equal(slots("b", "d"), expected * (np.arange(16) < 14))


def test_nested_ifs(arch, rng):
    text = """
        cmp (16) (lt)f0.0 null:d @a:d 6:w
        (f0.0) if (16) otherwise outer
            cmp (16) (lt)f1.0 null:d @a:d 3:w
            (~f1.0) if (16) inner inner
                add (16) @b:d @b:d 1:w
            inner:
            endif (16) leave
            add (16) @b:d @b:d 10:w
        leave:
        else (16) outer outer
        otherwise:
            add (16) @b:d @b:d 100:w
        outer:
        endif (16) 16
    """
    _check(arch, rng, text, lambda x: 10 + (x >= 3) if x < 6 else 100)


def test_forward_gotos(arch, rng):
    text = """
        cmp (16) (lt)f0.0 null:d @a:d 4:w
        (f0.0) goto (16) first second
        cmp (16) (lt)f0.0 null:d @a:d 8:w
        (f0.0) goto (16) first first
        add (16) @b:d @b:d 1:w
        first:
        join (16) second
        add (16) @b:d @b:d 10:w
        second:
        join (16) 16
    """
    _check(arch, rng, text, lambda x: 10 * (x >= 4) + (x >= 8))


def test_a_loop_with_a_backward_goto(arch, rng):
    text = """
        again:
        add (16) @b:d @b:d @a:d
        add (16) (gt)f0.0 @a:d @a:d -1:w
        (f0.0) goto.b (16) done again
        done:
        join (16) 16
    """
    _check(arch, rng, text, lambda x: x * (x + 1) // 2)


def test_a_loop_with_break_and_cont(arch, rng):
    text = """
        again:
        add (16) @c:d @c:d 1:w
        cmp (16) (eq)f0.0 null:d @c:d @a:d
        (f0.0) break (16) last last
        and (16) (ne)f0.0 null:d @c:d @a:d
        cmp (16) (lt)f1.0 null:d @c:d 8:w
        (f0.0) cont (16) last last
        add (16) @b:d @b:d @c:d
        last:
        (f1.0) while (16) again
    """
    _check(arch, rng, text, lambda x: sum(i for i in range(1, min(x or 9, 9)) if not i & x))


def test_code_that_no_lane_reaches_is_skipped(arch):
    text = "goto (16) end end\n(W) mov (1) @a:d 1:d\nend:\njoin (16) 16\nmov (16) @b:d 1:d"
    slots = run(arch, text)
    assert not slots("a", "d").any()
    assert slots("b", "d").all()


def test_jmpi(arch):
    text = """
        again:
        (W) add (1) @c:d @c:d 3:w
        (W) add (1) (gt)f0.1 @a:d @a:d -1:w
        (W&f0.1) jmpi again
        (W) jmpi @b.0
        (W) add (1) @c:d @c:d 100:w
        (W) add (1) @c:d @c:d 1000:w
    """
    slots = run(arch, text, {"a": np.int32([[1], [5], [7]]), "b": np.int32([[16], [32], [48]])})
    assert slots("c", "d")[:, 0].tolist() == [1103, 1015, 21]


def test_a_subroutine_that_some_lanes_call_and_leave_early(arch, rng):
    text = """
        cmp (16) (lt)f0.0 null:d @a:d 8:w
        (f0.0) call (16) r20.0 subroutine
        (W) jmpi end
        subroutine:
        add (16) @b:d @b:d 1:w
        cmp (16) (lt)f0.0 null:d @a:d 3:w
        (f0.0) ret (16) r20.0
        add (16) @b:d @b:d 10:w
        ret (16) r20.0
        end:
    """
    _check(arch, rng, text, lambda x: (x < 8) + 10 * (3 <= x < 8))


def test_a_recursion_whose_lanes_stop_at_different_depths(arch, rng):
    """`@h` counts the depth. All calls but the first return to one place, so there is no stack."""
    text = """
        call (16) r20.0 outer
        (W) jmpi end
        outer:
        (W) mov (2) r21:ud r20:ud
        subroutine:
        cmp (16) (le)f0.0 null:d @a:d 0:w
        (f0.0) goto (16) bottom bottom
        add (16) @a:d @a:d -1:w
        (W) add (1) @h:d @h:d 1:w
        call (16) r20.0 subroutine
        (W) add (1) @h:d @h:d -1:w
        bottom:
        join (16) 16
        add (16) @b:d @b:d 1:w
        (W) cmp (2) (eq)f1.0 null:d @h<0;1,0>:d 0:w
        (W&f1.0) mov (2) r20:ud r21:ud
        ret (16) r20.0
        end:
    """
    _check(arch, rng, text, lambda x: x + 1)
