"""Runs Triton's own compiler, as far as the choices that decide a kernel's bits."""

from __future__ import annotations

import tempfile
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from triton._C.libtriton import ir, nvidia, passes
from triton.compiler import make_backend
from triton.compiler.compiler import filter_traceback

from emugpu.triton._ir import Block, Op, read_functions

# These passes only decide when and by which warps the work is done. Without them, loops keep the
# form that the kernel gave them, with no asynchronous copies or barriers.
_SCHEDULING = frozenset(
    """assign_latencies fence_insertion fuse_nested_loops hoist_mbarrier_lifecycle hoist_tmem_alloc
    hopper_warpspec interleave_tmem lower_clc lower_mma optimize_accumulator_init
    optimize_partition_warps optimize_tmem_layouts pipeline prefetch promote_lhs_to_tmem
    remove_tmem_tokens schedule_loops tma_lowering tmem_load_reduce to_clc warp_specialize
    """.split()  # noqa: SIM905
)
_PTX_VERSION = 87


class _WithoutScheduling:
    """Stands in for one of Triton's modules of passes."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.removeprefix("add_") in _SCHEDULING:
            return lambda *_: None
        member = getattr(self._module, name)
        return _WithoutScheduling(member) if isinstance(member, ModuleType) else member


class Lowered(NamedTuple):
    name: str
    functions: dict[str, list[Block]]
    specializes_warps: bool
    shared_bytes: int


def lower(source: Any, target: Any, options: Any) -> Lowered:
    backend = make_backend(target)
    context = _context(backend)
    generators = backend.get_codegen_implementation(options)
    try:
        module = source.make_ir(target, options, generators, backend.get_module_map(), context)
    except Exception as error:
        filter_traceback(error)
        raise
    module = backend.make_ttir(module, {}, options, target.arch)
    scheduled = backend.make_ttgir(_parsed(str(module), context), {}, options, target.arch)
    stand_ins = {"passes": _WithoutScheduling(passes), "nvidia": _WithoutScheduling(nvidia)}
    make_ttgir = FunctionType(
        backend.make_ttgir.__code__, backend.make_ttgir.__globals__ | stand_ins
    )
    module = make_ttgir(module, {}, options, target.arch)
    return Lowered(
        module.get_entry_func_name(),
        read_functions(module),
        "ttg.warp_specialize" in str(scheduled),
        _shared_bytes(scheduled, target),
    )


def ptx_of(op: Op, target: Any, options: Any) -> str:
    """The PTX of a kernel that applies an elementwise `op` to its parameters and stores that."""
    types = [each.element for each in op.operands]
    names, result = [f"%a{index}" for index in range(len(types))], op.results[0].element
    parameters = "".join(f"{name}: {type_}, " for name, type_ in zip(names, types, strict=True))
    attributes = op.find(r"(\{.*symbol = .*?\})")
    text = f"""
    module attributes {{"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 1 : i32,
                        ttg.target = "cuda:{target.arch}", "ttg.threads-per-warp" = 32 : i32}} {{
      tt.func public @apply({parameters}%out: !tt.ptr<{result}>) {{
        %y = "{op.name}"({", ".join(names)}) {attributes} : ({", ".join(types)}) -> {result}
        tt.store %out, %y : !tt.ptr<{result}>
        tt.return
      }}
    }}"""
    flags = options.enable_fp_fusion, options.enable_reflect_ftz
    return _ptx(text, target, *flags, options.extern_libs)


@cache
def _ptx(text: str, target: Any, fuses: bool, flushes: bool, libraries: Any) -> str:
    backend = make_backend(target)
    flags = {"enable_fp_fusion": fuses, "enable_reflect_ftz": flushes, "extern_libs": libraries}
    options = backend.parse_options({"num_warps": 1, **flags})
    llvm_ir = backend.make_llir(_parsed(text, _context(backend)), {}, options, target.arch)
    return str(backend.make_ptx(llvm_ir, {}, options, target.arch))


def _context(backend: Any) -> Any:
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    return context


def _parsed(text: str, context: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:  # The bindings parse only files.
        path = Path(folder, "module.mlir")
        path.write_text(text, encoding="utf-8")
        module = ir.parse_mlir_module(str(path), context)
    module.context = context
    return module


def _shared_bytes(module: Any, target: Any) -> int:
    manager = ir.pass_manager(module.context)
    passes.convert.add_scf_to_cf(manager)
    nvidia.passes.ttgpuir.add_allocate_shared_memory_nv(manager, target.arch, _PTX_VERSION)
    manager.run(module, "allocate_shared_memory")
    return int(module.get_int_attr("ttg.shared"))
