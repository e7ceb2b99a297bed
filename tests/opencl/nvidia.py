"""A program through clang and NVIDIA's assembler, which need no GPU."""

import re
import subprocess

from emugpu.backends.opencl.ptx_patch import patched

# What the driver's own library would supply.
BUILT_INS = """
#define __OPENCL_VERSION__ 120
#define asm __asm__
#define BY_DIM(name, d) (d == 0 ? __nvvm_read_ptx_sreg_##name##_x() : \\
    d == 1 ? __nvvm_read_ptx_sreg_##name##_y() : __nvvm_read_ptx_sreg_##name##_z())
#define get_local_id(d) ((size_t)(uint)BY_DIM(tid, d))
#define get_group_id(d) ((size_t)(uint)BY_DIM(ctaid, d))
#define get_local_size(d) ((size_t)(uint)BY_DIM(ntid, d))
#define get_num_groups(d) ((size_t)(uint)BY_DIM(nctaid, d))
#define get_global_id(d) (get_group_id(d) * get_local_size(d) + get_local_id(d))
#define get_global_size(d) (get_num_groups(d) * get_local_size(d))
#define barrier(flags) __syncthreads()
#define min(a, b) ({__typeof__(a) x_ = (a), y_ = (b); x_ < y_ ? x_ : y_;})
#define max(a, b) ({__typeof__(a) p_ = (a), q_ = (b); p_ > q_ ? p_ : q_;})
#define clamp(x, low, high) min(max(x, low), high)
#define abs(x) __builtin_labs(x)
#define fma __builtin_fmaf
#define sqrt __builtin_sqrtf
#define clz __builtin_clzl
#define mul_hi __nvvm_mulhi_ui
#define convert_float_rtz(x) (sizeof(x) == 4 ? __nvvm_i2f_rz(x) : __nvvm_ll2f_rz(x))
"""


def assemble(source, folder):
    """The assembler's report on the kernel `gemm`. The machine code is left in gemm.cubin."""
    (folder / "gemm.cl").write_text(BUILT_INS + source.text)
    target = ["-target", "nvptx64-nvidia-nvcl", "-march=sm_80", "-cl-std=CL1.2"]
    ptx = _run(["clang", *target, "-w", "-O3", "-S", "gemm.cl", "-o", "-"], folder)
    ptx = re.sub(r"\.version \S+", ".version 8.6", ptx).replace("sm_80", "sm_90")
    (folder / "gemm.ptx").write_text(ptx)
    command = ["ptxas", "-v", "-o", "gemm.cubin", "gemm.ptx", "-arch"]
    report = _run([*command, "sm_90"], folder)
    if source.directives is not None:
        (folder / "gemm.ptx").write_text(patched(ptx, source.directives))
        report = _run([*command, "sm_90a"], folder)
    warnings, *kernels = report.split("Compiling entry function")
    return warnings + next(each for each in kernels if each.startswith(" 'gemm'"))


def _run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:3000]
    return done.stdout + done.stderr
