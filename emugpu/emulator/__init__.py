"""Private: runs a plan on the CPU, fast (`Program`) or one EU thread at a time (`run_checked`)."""

from emugpu.emulator._emugpu_engine import available_isas, chosen_isa, get_threads, getenv
from emugpu.emulator.checked import run_checked
from emugpu.emulator.program import Program
from emugpu.emulator.threads import register_thread_pool

register_thread_pool()

__all__ = ["Program", "available_isas", "chosen_isa", "get_threads", "getenv", "run_checked"]
