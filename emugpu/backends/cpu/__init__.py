"""Private: the fast CPU back end. `loader` encodes a plan, and `engine` runs it."""

from emugpu.backends.cpu.engine._emugpu_engine import get_threads
from emugpu.backends.cpu.engine.cache_keys import Layouts, simple_call_key
from emugpu.backends.cpu.engine.extents import is_dense_and_apart
from emugpu.backends.cpu.engine.isa import available_isas, chosen_isa, getenv
from emugpu.backends.cpu.loader import load
from emugpu.backends.cpu.row_loader import load_rows
from emugpu.backends.cpu.threads import register_thread_pool

register_thread_pool()

__all__ = [
    "Layouts",
    "available_isas",
    "chosen_isa",
    "get_threads",
    "getenv",
    "is_dense_and_apart",
    "load",
    "load_rows",
    "simple_call_key",
]
