"""Private: runs a plan on the CPU, fast."""

from emugpu.backends.cpu.engine._emugpu_engine import get_threads
from emugpu.backends.cpu.engine.isa import available_isas, chosen_isa, getenv
from emugpu.backends.cpu.engine.keys import Layouts, plain_call
from emugpu.backends.cpu.program import load
from emugpu.backends.cpu.threads import register_thread_pool

register_thread_pool()

__all__ = ["Layouts", "available_isas", "chosen_isa", "get_threads", "getenv", "load", "plain_call"]
