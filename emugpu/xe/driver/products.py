"""The Intel product that a device stands for, and the extensions that the driver offers for it."""

from __future__ import annotations

from dataclasses import dataclass

from emugpu.devices.device import Device
from emugpu.errors import Unsupported
from emugpu.xe.generations import require_virtual


@dataclass(frozen=True)
class Product:
    ip_version: tuple[int, int, int]  # which ocloc takes as its target
    device_id: int  # on the PCI bus
    has_double: bool = True


_ALCHEMIST = Product((12, 55, 8), 0x56A0, has_double=False)
_SMALL_ALCHEMIST = Product((12, 56, 5), 0x56A5, has_double=False)
_METEOR_LAKE = Product((12, 71, 4), 0x7D55)
_ARROW_LAKE = Product((12, 74, 4), 0x7D51)
_PONTE_VECCHIO = Product((12, 60, 7), 0x0BD5)
_BATTLEMAGE = Product((20, 1, 0), 0xE20B)
_LUNAR_LAKE = Product((20, 4, 4), 0x64A0)
_PANTHER_LAKE = Product((30, 0, 4), 0xB080)

# What `ocloc query CL_DEVICE_EXTENSIONS` lists, less images, media and functions that we lack.
_EXTENSIONS = """
    cl_ext_float_atomics cl_intel_command_queue_families cl_intel_device_attribute_query
    cl_intel_mem_force_host_memory cl_intel_required_subgroup_size cl_intel_spirv_subgroups
    cl_intel_split_work_group_barrier cl_intel_subgroup_local_block_io cl_intel_subgroups
    cl_intel_subgroups_char cl_intel_subgroups_long cl_intel_subgroups_short
    cl_intel_unified_shared_memory cl_khr_byte_addressable_store cl_khr_create_command_queue
    cl_khr_device_uuid cl_khr_expect_assume cl_khr_extended_bit_ops cl_khr_fp16
    cl_khr_global_int32_base_atomics cl_khr_global_int32_extended_atomics cl_khr_icd
    cl_khr_il_program cl_khr_int64_base_atomics cl_khr_int64_extended_atomics
    cl_khr_integer_dot_product cl_khr_local_int32_base_atomics cl_khr_local_int32_extended_atomics
    cl_khr_priority_hints cl_khr_spirv_linkonce_odr cl_khr_spirv_no_integer_wrap_decoration
    cl_khr_subgroup_ballot cl_khr_subgroup_clustered_reduce cl_khr_subgroup_extended_types
    cl_khr_subgroup_non_uniform_arithmetic cl_khr_subgroup_non_uniform_vote cl_khr_subgroup_shuffle
    cl_khr_subgroup_shuffle_relative cl_khr_throttle_hints
"""
_AFTER_XE_HPG = """
    cl_intel_subgroup_2d_block_io cl_intel_subgroup_buffer_prefetch
    cl_intel_subgroup_extended_block_read cl_khr_subgroup_named_barrier cl_khr_subgroups
"""


def product_of(device: Device) -> Product:
    """The product that libraries will treat as the planner treats `device`."""
    require_virtual(device)
    match device.arch, device.integrated:
        case "xe_hpg", False:
            return _ALCHEMIST if device.eu_count > 128 else _SMALL_ALCHEMIST
        case "xe_hpg", True:
            return _METEOR_LAKE if device.unit == "none" else _ARROW_LAKE
        case "xe_hpc", False:
            return _PONTE_VECCHIO
        case "xe2", _:
            return _LUNAR_LAKE if device.integrated else _BATTLEMAGE
        case "xe3", _:
            return _PANTHER_LAKE
    raise Unsupported(
        f"{device.name} is an integrated {device.arch} GPU; Intel has made none, so libraries "
        "would take it for a discrete one"
    )


def extensions_of(device: Device) -> list[str]:
    product = product_of(device)
    names = _EXTENSIONS.split()
    if device.arch != "xe_hpg":
        names += _AFTER_XE_HPG.split()
    if product.has_double:
        names.append("cl_khr_fp64")
    if product is not _METEOR_LAKE:
        names.append("cl_intel_bfloat16_conversions")
    if device.unit != "none":
        names.append("cl_intel_subgroup_matrix_multiply_accumulate")
        if device.arch != "xe_hpg":
            names.append("cl_intel_subgroup_matrix_multiply_accumulate_tf32")
        elif not device.integrated:
            names.append("cl_intel_subgroup_split_matrix_multiply_accumulate")
    return sorted(names)
