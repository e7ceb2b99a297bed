"""A program that uses every part of a zebin, for the loader's tests and fuzzer."""

from xe.assembler import barrier, kernel, lsc, program

PARAMETERS = (
    "const float* x", "constant int* table", "local float* tile", "char c", "long n",
    "stateful int* bound", "bindless int* handle",
    "const_base", "global_base", "local_size", "group_count", "private_base_stateless",
)  # fmt: skip
FIRST = 32  # the offset of a test kernel's own first instruction

SECTIONS = {
    ".data.const": bytes(range(24)),
    ".bss.const": 40,
    ".data.global": (5).to_bytes(8, "little") * 2,
    ".bss.global": 100,
}
RELOCATIONS = (
    (".text.no", FIRST + 12, 2, "table", ".data.const", 8),
    (".text.no", FIRST + 28, 3, "table", ".data.const", 8),
    (".text.no", FIRST + 40, 1, "zeros", ".bss.global", 4),
    (".text.no", FIRST + 60, 2, "__INTEL_PATCH_CROSS_THREAD_OFFSET_OFF_R0", None, 0),
    (".data.global", 8, 1, "table", ".data.const", 4),
)


def kernels(arch):
    first = f"""
        (W) mov (1) r20.0:ud 0:ud
        (W) mov (1) r20.1:ud 0:ud
        (W) mov (1) r21:uq 0:uq
        (W) add (1) r22:ud r22:ud 77:ud
        (W) send.ugm (1) r23 r20 null:0 0 {lsc("load", returned=1, block=True)}
        cmp (8) (lt)f0.0 null:uw r1:uw 3:uw
        (f0.0) goto (8) skip skip
        mad (8) r24:f r25:f r26:f r27:f
        dpas.8x8 (8) r30:f null:f r40:hf r50:hf
        skip:
        join (8) 16
        {barrier()}
    """
    options = {"scratch": 1024, "private": 12, "required_work_group_size": [16, 1, 1]}
    return [
        kernel(arch, "no", first, PARAMETERS, slm=256, **options),
        kernel(arch, "second", "nop", simd=32, work_group_walk_order_dimensions=[1, 0, 0]),
    ]


def full_program(arch):
    return program(arch, kernels(arch), SECTIONS, RELOCATIONS)
