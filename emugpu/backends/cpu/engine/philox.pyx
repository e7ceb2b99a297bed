"""Philox4x32 (Salmon et al., 2011) with cuRAND's input: a counter, and a thread's number."""

import numpy as np

from libc.stdint cimport uint32_t, uint64_t

cdef enum:
    BLOCK = 64  # the inputs that are encrypted together, so that the loops vectorise

ctypedef struct Block:
    uint32_t words[4][BLOCK]


cdef inline void set_input(Block *block, int lane, uint64_t counter, uint64_t thread) noexcept nogil:
    block.words[0][lane], block.words[1][lane] = <uint32_t>counter, counter >> 32
    block.words[2][lane], block.words[3][lane] = <uint32_t>thread, thread >> 32


cdef void encrypt(Block *block, uint64_t seed, int rounds) noexcept nogil:
    cdef uint32_t low_key = <uint32_t>seed, high_key = seed >> 32
    cdef uint64_t first, second
    cdef int lane, _
    for _ in range(rounds):
        for lane in range(BLOCK):
            first = <uint64_t>block.words[0][lane] * 0xD2511F53U
            second = <uint64_t>block.words[2][lane] * 0xCD9E8D57U
            block.words[0][lane] = <uint32_t>(second >> 32) ^ block.words[1][lane] ^ low_key
            block.words[2][lane] = <uint32_t>(first >> 32) ^ block.words[3][lane] ^ high_key
            block.words[1][lane], block.words[3][lane] = <uint32_t>second, <uint32_t>first
        low_key += 0x9E3779B9U
        high_key += 0xBB67AE85U


def philox_words(plan, uint64_t seed, uint64_t offset):
    """The words of a `PhiloxPlan`, as a vector of u32. `offset` is a multiple of 4."""
    result = np.empty(plan.length, np.uint32)
    cdef uint32_t *out = <uint32_t *><size_t>result.ctypes.data
    cdef Py_ssize_t count = plan.length, threads = plan.threads, run = plan.run, kept = plan.kept
    cdef Py_ssize_t taken = 0, thread, word, lane, lanes, start
    cdef uint64_t counter = offset // 4
    cdef Block block
    with nogil:
        while taken // run * run * threads < count:
            thread = 0
            while thread < threads and (taken // run * threads + thread) * run < count:
                for lane in range(BLOCK):
                    set_input(&block, lane, counter, thread + lane)
                encrypt(&block, seed, 10)
                for word in range(kept):
                    start = ((taken + word) // run * threads + thread) * run + (taken + word) % run
                    lanes = min(BLOCK, threads - thread, (count - start - 1 + run) // run)
                    for lane in range(lanes):
                        out[start + lane * run] = block.words[word][lane]
                thread += BLOCK
            taken += kept
            counter += 1
    return result


def philox_streams(
    uint64_t seed, uint64_t counter, Py_ssize_t length, const uint64_t[::1] threads, int rounds
):
    """For each thread, the four words of each of `length` counters, from `counter` on."""
    result = np.empty((len(threads), length, 4), np.uint32)
    cdef uint32_t *out = <uint32_t *><size_t>result.ctypes.data
    cdef Py_ssize_t count = len(threads) * length, done = 0, thread = 0, step = 0, lane, lanes, word
    cdef Block block
    with nogil:
        while done < count:
            lanes = min(BLOCK, count - done)
            for lane in range(BLOCK):
                set_input(&block, lane, counter + step, threads[thread] if lane < lanes else 0)
                step += 1
                if step == length:
                    thread, step = thread + 1, 0
            encrypt(&block, seed, rounds)
            for lane in range(lanes):
                for word in range(4):
                    out[4 * (done + lane) + word] = block.words[word][lane]
            done += lanes
    return result
