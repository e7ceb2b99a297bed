"""Makes the functions of `TRITON_INTERPRET=1` compile, Triton's own library among them."""

from __future__ import annotations

import gc
from contextlib import ExitStack

import triton
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from emugpu.patching import replace


class _Compiled(InterpretedFunction, JITFunction):  # type: ignore[misc]
    """Python lets an object change only to a class with the same first base."""

    __name__ = ""
    __call__, __getitem__ = JITFunction.__call__, JITFunction.__getitem__
    run, warmup = JITFunction.run, JITFunction.warmup


def leave_the_interpreter(undo: ExitStack) -> None:
    undo.enter_context(triton.knobs.runtime.scope())
    triton.knobs.runtime.interpret = False
    _mend_the_language(undo)
    for function in gc.get_referrers(InterpretedFunction):
        if type(function) is not InterpretedFunction:
            continue
        undo.callback(setattr, function, "__class__", InterpretedFunction)
        function.__class__, hooks = _Compiled, function.pre_run_hooks
        if "params" not in vars(function):
            JITFunction.__init__(function, function.fn, **function.kwargs)
            function.pre_run_hooks = hooks
        name, blocks = function.__name__, triton.language.tensor
        if function.module.startswith("triton.language") and hasattr(blocks, name):
            replace(undo, blocks, name, function)


def _mend_the_language(undo: ExitStack) -> None:
    """A run of the interpreter leaves its own functions in `triton.language.core`."""
    core = triton.language.core
    for name, found in list(vars(core).items()):
        own = found
        while "member" in (getattr(own, "__kwdefaults__", None) or ()):
            own = own.__kwdefaults__["member"]
        exported = getattr(triton.language, name, None)
        if getattr(exported, "__module__", None) == core.__name__:
            own = exported
        if own is not found:
            replace(undo, core, name, own)
