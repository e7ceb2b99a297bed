"""Private: runs a plan on the CPU, fast."""

from emugpu.backends.cpu._emugpu_engine import available_isas, chosen_isa, get_threads, getenv
from emugpu.backends.cpu.program import Program
from emugpu.backends.cpu.threads import register_thread_pool

register_thread_pool()

__all__ = ["Program", "available_isas", "chosen_isa", "get_threads", "getenv"]
