"""The OpenCL devices of this machine, and which `Device` each one is."""

from __future__ import annotations

import os
import re
from functools import cache
from typing import Any

from emugpu.devices.architecture import architectures
from emugpu.devices.device import Device
from emugpu.devices.dialect import Dialect, Dpas, dpas_of
from emugpu.devices.files import own_kernels_preset, presets
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.system import import_extra

ClDevice = Any

_INTEL_VENDOR = 0x8086
_DPAS = "cl_intel_subgroup_matrix_multiply_accumulate"
_THREADS_PER_GPU_UNIT = 16  # assumed; OpenCL does not tell

# Intel's drivers give a GPU its trade name, its generation, or the start of its PCI id.
_INTEL_NAMES = {
    "gen9": r"Gen9|Graphics P?[56]\d\d\b|\[0x(19|59|3e|9b|87|5a|31)\w\w\]",
    "xe_lp": r"Gen12LP|Iris\S* Xe|UHD Graphics P?7\d\d\b|\[0x(9a|49|4c|46|a7)\w\w\]",
}

# PoCL reports this target for a CPU that is newer than its LLVM, and then fails every build.
_UNKNOWN_TO_POCL = r"PoCL HSTR: \w+-x86_64-\S+-generic$"


@cache
def pyopencl() -> Any:
    for module in ("pyopencl.array", "pyopencl.cltypes", "pyopencl.tools"):
        import_extra(module, "pocl")
    return import_extra("pyopencl", "pocl")


@cache
def found_devices() -> tuple[ClDevice, ...]:
    """The devices that can build a kernel, GPUs first, with duplicates removed."""
    cl = pyopencl()
    require_same_process()
    devices: list[ClDevice] = []
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:
            continue
    if not devices:
        raise Unsupported(
            "no OpenCL driver offers a device; install your GPU's OpenCL driver, "
            "or for a CPU driver run in emugpu's checkout: pip install '.[pocl]'"
        )
    usable = [device for device in devices if not re.search(_UNKNOWN_TO_POCL, device.version)]
    if not usable:
        raise Unsupported(
            f"the only OpenCL driver is PoCL {devices[0].driver_version}, whose compiler is older "
            "than this CPU; install your GPU's OpenCL driver, or your system's own PoCL "
            "(on Debian: apt-get install pocl-opencl-icd)"
        )
    return tuple(sorted(dict.fromkeys(usable), key=lambda device: not is_gpu(device)))


def choose_device(backend: str) -> ClDevice:
    """The device that "opencl" or "opencl:<index or name>" means."""
    devices = found_devices()
    wanted = backend.partition(":")[2].strip().casefold()
    for index, device in enumerate(devices):
        if wanted == str(index):
            return device
    # A number is an index, unless it is long enough to be part of a name such as "630".
    if not (wanted.isdigit() and len(wanted) < 3):
        for device in devices:
            if wanted in full_name(device).casefold():
                return device
    listed = "; ".join(f"{index}: {full_name(device)}" for index, device in enumerate(devices))
    raise InvalidProblem(f"no OpenCL device matches {backend!r}; found {listed}")


def find_device(backend: str, resident_on: ClDevice | None = None) -> ClDevice:
    """The device that holds the operands, if any, and otherwise the one that `backend` names."""
    if resident_on is None:
        return choose_device(backend)
    if backend != "opencl" and choose_device(backend) != resident_on:
        raise InvalidProblem(f"backend is {backend!r}, but the data is on {full_name(resident_on)}")
    return resident_on


def require_same_process() -> None:
    """Refuse to run in a forked child, which would wait forever for the driver's threads."""
    if os.getpid() != _first_process():
        raise Unsupported("OpenCL drivers do not survive a fork; start workers with 'spawn'")


@cache
def _first_process() -> int:
    return os.getpid()


def full_name(device: ClDevice) -> str:
    return f"{device.name.strip()} ({device.platform.name.strip()})"


def is_gpu(device: ClDevice) -> bool:
    return bool(device.type & pyopencl().device_type.GPU)


@cache
def identify(device: ClDevice) -> Device:
    """The preset that matches the device, or else a `Device` made from what it reports."""
    require_same_process()
    name, units = device.name.strip(), device.max_compute_units
    clock = device.max_clock_frequency or None
    if _compute_capability(device) == 90:
        preset = presets()[str(own_kernels_preset("h200" if "H200" in name else "h100"))]
        eu_count = units * architectures()[preset.arch].eus_per_subslice
        if eu_count == preset.eu_count:
            return preset
        return Device(preset.arch, eu_count, name=name, clock_mhz=clock, library=preset.library)
    if device.vendor_id == _INTEL_VENDOR and is_gpu(device):
        for arch, pattern in _INTEL_NAMES.items():
            if re.search(pattern, name):
                return Device(arch, units, name=name, clock_mhz=clock)
    threads = units * _THREADS_PER_GPU_UNIT if is_gpu(device) else units
    return Device("generic", units, threads, name=name, clock_mhz=clock)


@cache
def dialect_of(device: ClDevice) -> Dialect:
    flags, extensions = pyopencl().device_fp_config, device.extensions.split()
    single = device.single_fp_config
    needed = {
        "subnormal numbers": flags.DENORM,
        "infinities and NaN": flags.INF_NAN,
        "rounding to nearest": flags.ROUND_TO_NEAREST,
    }
    all_needed = sum(needed.values())
    return Dialect(
        name=device.name.strip(),
        gpu=is_gpu(device),
        dpas=_dpas(device),
        compute_units=device.max_compute_units,
        compute_capability=_compute_capability(device),
        sub_group_sizes=_sub_group_sizes(device),
        native_half="cl_khr_fp16" in extensions
        and device.half_fp_config & all_needed == all_needed,
        integer_dot="cl_khr_integer_dot_product" in extensions and "OpenCL 3" in device.version,
        exact_division=bool(single & flags.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        lacks=tuple(name for name, flag in needed.items() if not single & flag),
    )


def _dpas(device: ClDevice) -> Dpas | None:
    """The DPAS instruction that EMUGPU_DPAS asks for, or None if the device has no DPAS."""
    name, extensions = os.environ.get("EMUGPU_DPAS"), device.extensions.split()
    if not name:
        return None
    able = {key: dpas_of(each, f"{_DPAS}_tf32" in extensions) for key, each in presets().items()}
    if able.get(name) is None:
        known = ", ".join(key for key, dpas in able.items() if dpas)
        raise InvalidProblem(f"EMUGPU_DPAS is {name!r}; expected this GPU's preset: one of {known}")
    return able[name] if _DPAS in extensions else None


def _sub_group_sizes(device: ClDevice) -> tuple[int, ...]:
    """The sub-group sizes, which pyopencl cannot query. Intel's later GPUs lack size 8."""
    needed = {"cl_intel_subgroups", "cl_intel_required_subgroup_size"}
    if not needed <= set(device.extensions.split()):
        return ()
    lacks_8 = is_gpu(device) and not identify(device).architecture.native_nocopy
    return (16, 32) if lacks_8 else (8, 16, 32)


def _compute_capability(device: ClDevice) -> int:
    if "cl_nv_device_attribute_query" not in device.extensions.split():
        return 0
    return int(10 * device.compute_capability_major_nv + device.compute_capability_minor_nv)
