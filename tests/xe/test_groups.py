"""Threads and work-groups together: barriers, the order of atomics, waiting and deadlocks."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from xe.assembler import END, barrier, lsc
from xe.harness import addresses, everywhere, registers, run, with_each_size, with_wide_registers

from emugpu import CheckFailed

THREADS = (1, 2, 5)
LOCAL_STORE = f"(W) send.slm (1) null @a @b:1 0 {lsc('store', address_bits=32)}"
LOCAL_LOAD = f"(W) send.slm (1) @b @c null:0 0 {lsc('load', address_bits=32, returned=1)}"
SIGNAL = "(W) send.gtwy (1) null @d null:0 0 0x02000004"


def column(values, type_="u4"):
    return np.asarray(values).astype(type_).reshape(-1, 1)


@everywhere
@pytest.mark.parametrize("threads", THREADS)
def test_values_go_round_a_group_through_local_memory(arch, threads):
    places, values = np.tile(np.arange(8), 6), np.arange(48)
    text = f"{LOCAL_STORE}\n{barrier()}\n{LOCAL_LOAD}\n{barrier()}\n" * 3
    inputs = {"a": column(4 * places), "b": column(values), "c": column((places + 1) % 8 * 4)}
    slots = run(arch, text, inputs, items=128, slm=32, launch={"threads": threads})
    assert_array_equal(slots("b", "ud", 1).reshape(6, 8), np.roll(values.reshape(6, 8), -3, 1))


@with_wide_registers
@pytest.mark.parametrize("wait", ["sync.bar f1.0:uw", "sync.bar 3:ud"])
def test_named_barriers_with_a_producer_and_a_consumer(arch, wait):
    """Even threads consume what the next thread produces. Each pair has a barrier of its own."""
    pairs = 1 if "3" in wait else 3
    thread = np.arange(2 * pairs)
    payload = np.zeros((2 * pairs, 12), "u1")
    payload[:, 8], payload[:, 9], payload[:, 10:] = 3 + thread // 2, 2 - thread % 2 << 6, 1
    text = f"""
        (W) mov (1) f1.0:uw @d.8:ub
        (W) and (1) (eq)f0.0 null:uw r0.8:ub 1:uw
        (W&f0.0) jmpi consume
        {LOCAL_STORE}
        {SIGNAL}
        (W) jmpi end
        consume:
        {SIGNAL}
        (W) {wait}
        {LOCAL_LOAD}
        end:
    """
    inputs = {
        "a": column(4 * thread),
        "b": column(thread),
        "c": column(4 * thread + 4),
        "d": payload,
    }
    slots = run(arch, text, inputs, items=32 * pairs, slm=64, barrier_count=8)
    assert_array_equal(slots("b", "ud", 1).ravel(), thread | 1)


@everywhere
def test_a_thread_may_signal_twice_before_it_waits(arch):
    payload = np.uint8([0] * 10 + [2, 2])
    inputs = {"a": column([0, 4]), "b": column([1, 2]), "c": column([4, 0]), "d": payload}
    wait = "sync.bar null"
    text = "\n".join([LOCAL_STORE, SIGNAL, SIGNAL, wait, wait, LOCAL_LOAD])
    assert run(arch, text, inputs, items=32, slm=8)("b", "ud", 1).tolist() == [[2], [1]]


def test_polling_n0_before_the_wait_of_a_barrier():
    poll = "again:\n(W) and (1) (eq)f0.0 null:ud n0.0:ud 1:ud\n(W&f0.0) while (1) again\n"
    text = f"{LOCAL_STORE}\n{barrier()}\n{LOCAL_LOAD}".replace("(W) sync", f"{poll}(W) sync")
    inputs = {"a": column([0, 4]), "b": column([1, 2]), "c": column([4, 0])}
    assert run("xe_hpc", text, inputs, items=32, slm=8)("b", "ud", 1).tolist() == [[2], [1]]


def _tickets(arch, **launch):
    """The order in which 40 work-groups reach an atomic, and their sum in floats."""
    x, terms = np.zeros(2, "u4"), (10 * np.random.default_rng(1).normal(size=40) ** 5).astype("f4")
    text = f"""
        again:
        (W) add (1) (gt)f0.0 @e:d @e:d -1:w
        (W&f0.0) jmpi again
        (W) send.ugm (1) @d @a null:0 0 {lsc("iinc", returned=1)}
        (W) send.ugm (1) null @b @c:1 0 {lsc("fadd")}
    """
    inputs = {"a": addresses(x, [0]), "b": addresses(x, [4]), "c": column(terms, "f4")}
    inputs["e"] = column(np.arange(40) % 3 * 700)  # Some groups take longer to get there.
    slots = run(arch, text, inputs, buffers={"int* x": x}, launch=launch)
    return slots("d", "ud", 1).ravel().tolist(), x.view("f4")[1], terms


@with_each_size
@pytest.mark.parametrize("threads", THREADS)
def test_atomics_are_in_ascending_order_of_groups(arch, threads):
    order, total, terms = _tickets(arch, threads=threads)
    assert order == list(range(40))
    assert total == terms.cumsum()[-1]


def test_a_race_seed_picks_another_order_whatever_the_threads():
    orders = set()
    for seed in 1, 2:
        (result,) = {(*_tickets("xe2", threads=n, race_seed=seed)[0],) for n in THREADS}
        assert sorted(result) == list(range(40))
        orders.add(result)
    assert len(orders | {tuple(range(40))}) == 3


def _spin(read):
    """Wait for the dword at `@a` to be set, and then store one more than it at `@b`."""
    return f"""
        again:
        (W) send.ugm (1) @c @a null:0 0 {lsc(read, returned=1)}
        (W) cmp (1) (eq)f0.0 null:ud @c:ud 0:uw
        (W&f0.0) jmpi again
        (W) add (1) @c:ud @c:ud 1:uw
        (W) send.ugm (1) null @b @c:1 0 {lsc("atomic_store")}
    """


@pytest.mark.parametrize("read", ["atomic_load", "load"])
@pytest.mark.parametrize("launch", [*({"threads": n} for n in THREADS), {"race_seed": 3}], ids=str)
@pytest.mark.parametrize("items", [16, 48], ids=["groups", "threads"])
def test_those_that_wait_for_later_ones_finish(read, launch, items):
    x = np.uint32([0] * 6 + [1])
    places = 4 * np.arange(6)[:, None]
    inputs = {"a": addresses(x, places + 4), "b": addresses(x, places)}
    run("xe2", _spin(read), inputs, buffers={"int* x": x}, items=items, launch=launch)
    assert x.tolist() == [7, 6, 5, 4, 3, 2, 1]


# What a waiting loop does between two polls of the flag.
BETWEEN_POLLS = {
    "counts its tries": "(W) add (1) @d:ud @d:ud 1:uw",
    "counts them in memory": f"(W) send.ugm (1) null @b null:0 0 {lsc('iinc')}",
    "backs off": """
        (W) mov (1) @d:d 300:w
        nap:
        (W) add (1) (gt)f0.1 @d:d @d:d -1:w
        (W&f0.1) jmpi nap
    """,
}


@pytest.mark.parametrize("between", BETWEEN_POLLS)
def test_the_order_after_a_barrier_of_all_groups_is_the_same_for_any_threads(between):
    text = f"""
        work:
        (W) add (1) (gt)f0.0 @e:d @e:d -1:w
        (W&f0.0) jmpi work
        (W) send.ugm (1) null @a null:0 0 {lsc("iinc")}
        again:
        {BETWEEN_POLLS[between]}
        (W) send.ugm (1) @c @a null:0 0 {lsc("atomic_load", returned=1)}
        (W) cmp (1) (lt)f0.0 null:ud @c:ud 12:uw
        (W&f0.0) jmpi again
        (W) send.ugm (1) @c @b null:0 0 {lsc("iinc", returned=1)}
    """
    x, results = np.zeros(2, "u4"), set()
    inputs = {"a": addresses(x, [0]), "b": addresses(x, [4])}
    inputs["e"] = column(np.arange(12) % 5 * 900)
    for threads in THREADS:
        x[:] = 0
        slots = run(
            "xe2", text, inputs, buffers={"int* x": x}, items=48, launch={"threads": threads}
        )
        tickets, tries = slots("c", "ud", 1).ravel(), slots("d", "ud", 1).ravel()
        results.add((*tickets, *tries))
        assert len(set(tickets)) == 12
        assert tries.max() < 1000  # A whole slice would be millions.
    assert len(results) == 1


@pytest.mark.parametrize("read", ["atomic_load", "load"])
@pytest.mark.parametrize("threads", [1, 2])
def test_waiting_for_ever_is_a_deadlock(read, threads):
    x = np.zeros(2, "u4")
    inputs = {"a": addresses(x, [0]), "b": addresses(x, [4])}
    with pytest.raises(CheckFailed, match=r"(?i)deadlock"):
        run(
            "xe2", _spin(read), inputs, buffers={"int* x": x}, groups=3, launch={"threads": threads}
        )


def _wait_for_flags(x, between="", **options):
    """Each group sets its own flag, and then reads all of `x[1:]` until every one is set."""
    read = f"""
        (W) send.ugm (1) @c r20 null:0 0 {lsc("atomic_load", returned=1)}
        (W) and (1) r21.0:ud r21.0:ud @c:ud
        (W) add (1) r20.0:uq r20.0:uq 4:uw
    """
    text = f"""
        (W) send.ugm (1) null @e null:0 0 {lsc("iinc")}
        again:
        (W) add (1) @d:ud @d:ud {int(bool(between))}:uw
        {between}
        (W) mov (1) r20.0:uq @a:uq
        (W) mov (1) r21.0:ud 1:uw
        {read * (len(x) - 1)}
        (W) cmp (1) (eq)f0.0 null:ud r21.0:ud 0:uw
        (W&f0.0) jmpi again
    """
    own = 4 + 4 * np.arange(options.pop("groups"))[:, None]
    inputs = {"a": addresses(x, [4]), "b": addresses(x, [0]), "e": addresses(x, own)}
    inputs["d"] = column([0])
    return run("xe2", text, inputs, buffers={"int* x": x}, launch=options)("d", "ud", 1).ravel()


@pytest.mark.parametrize("flags", [2, 3, 5, 7, 8, 31, 64])
def test_a_wait_on_many_flags_is_soon_noticed(flags):
    count_tries = f"(W) send.ugm (1) @c @b null:0 0 {lsc('iinc', returned=1)}"
    (tries,) = {
        (*_wait_for_flags(np.zeros(1 + flags, "u4"), count_tries, groups=flags, threads=threads),)
        for threads in THREADS
    }
    assert 1 < max(tries) < 1000


@pytest.mark.parametrize("flags", [2, 5, 64])
def test_a_wait_on_many_flags_of_which_one_is_never_set_is_a_deadlock(flags):
    with pytest.raises(CheckFailed, match="deadlock"):
        _wait_for_flags(np.zeros(1 + flags, "u4"), groups=flags - 1, threads=2)


@pytest.mark.parametrize("read", ["atomic_load", "load"])
@pytest.mark.parametrize("reads", [1, 3, 50, 300])
@pytest.mark.parametrize("items", [16, 64], ids=["one thread", "four threads"])
def test_a_group_that_polls_under_a_lock_lets_another_take_it(read, reads, items):
    """The lock is at `@a`. The first group reads the flag at `@b` under it. The second sets it."""
    most_tries, threads_each = 5000, items // 16
    text = f"""
        again:
        (W) mov (1) r20.0:ud 1:uw
        (W) send.ugm (1) @c @a r20:1 0 {lsc("atomic_store", returned=1)}
        (W) cmp (1) (ne)f0.0 null:ud @c:ud 0:uw
        (W&f0.0) jmpi again
        (W) send.ugm (1) null @b @e:1 0 {lsc("iadd")}
        (W) mov (1) r21.0:d {reads}:w
        locked:
        (W) send.ugm (1) @c @b null:0 0 {lsc(read, returned=1)}
        (W) add (1) (gt)f0.0 r21.0:d r21.0:d -1:w
        (W&f0.0) jmpi locked
        (W) send.ugm (1) null @a r21:1 0 {lsc("atomic_store")}
        (W) add (1) (gt)f0.0 @d:d @d:d -1:w
        (W&f0.0) cmp (1) (eq)f0.0 null:ud @c:ud 0:uw
        (W&f0.0) jmpi again
    """
    results = set()
    for threads in THREADS:
        x = np.zeros(2, "u4")
        inputs = {"a": addresses(x, [0]), "b": addresses(x, [4]), "d": column([most_tries])}
        inputs["e"] = column(np.repeat([0, 1], threads_each))
        slots = run(
            "xe2", text, inputs, buffers={"int* x": x}, items=items, launch={"threads": threads}
        )
        results.add((*slots("d", "ud", 1).ravel(),))
    (tries_left,) = results
    assert min(tries_left) > 0


@everywhere
def test_a_barrier_that_a_thread_skips_is_a_deadlock(arch):
    text = f"""
        (W) cmp (1) (ne)f0.0 null:uw r0.8:ub 1:uw
        (W&f0.0) jmpi stay
        {END}
        stay:
        {barrier()}
    """
    with pytest.raises(CheckFailed, match=r"(?i)deadlock.*barrier|barrier.*deadlock"):
        run(arch, text, items=48)


def test_dpasw_without_a_partner_is_a_deadlock():
    with pytest.raises(CheckFailed, match="dpasw"):
        run("xe_hpg", "dpasw.8x8 (8) @g:f @e:f @c:bf @a:bf", simd=8)


@with_each_size
def test_local_atomics_and_fences(arch):
    length = registers(arch, 64)
    local = {"address_bits": 32, "address_registers": length}
    text = f"""
        send.slm (16) null @a @a:{length} 0 {lsc("store", **local)}
        {barrier()}
        send.slm (16) null @a @b:{length} 0 {lsc("iadd", **local)}
        (W) send.slm (1) r20 r0 null:0 0 0x0210001F
        {barrier()}
        {LOCAL_LOAD}
    """
    b = np.arange(128, dtype="u4").reshape(8, 16)
    slots = run(arch, text, {"b": b}, items=64, slm=4, launch={"threads": 2})
    assert_array_equal(slots("b", "ud", 1).ravel(), b.reshape(2, 64).sum(1).repeat(4))
