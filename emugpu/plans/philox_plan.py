"""Which of cuRAND's Philox words a kernel's threads take, and in which order they are stored."""

from __future__ import annotations

from typing import NamedTuple


class PhiloxPlan(NamedTuple):
    """Each thread has its own stream, of which it keeps the first `kept` of every four words.

    The threads take turns to add `run` words to the result, until there are `length`. `increment`
    is what the launch adds to the generator's offset.
    """

    length: int
    threads: int
    increment: int
    run: int = 1
    kept: int = 4
