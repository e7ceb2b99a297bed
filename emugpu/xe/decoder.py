"""Decodes Xe machine code, all the instructions of one format at a time.

Each format's function fills in its records, and returns which of them are valid.
"""

from __future__ import annotations

import numpy as np

from emugpu.xe.bits import Bits, Mask, Numbers, expand, split
from emugpu.xe.encoding import PACKED, STRIDES, TERNARY_VSTRIDES, codes, opcodes
from emugpu.xe.generations import Generation
from emugpu.xe.records import ANY_PREDICATE, INSTRUCTION, File, Records

_STRIDES = np.array(STRIDES + (0,) * 9)
_BINARY_MATH = ("fdiv", "pow", "idiv", "iqot", "irem", "invm")
_OPERANDS = ("dst", "src0", "src1", "src2")


def decode(code: bytes, generation: Generation) -> Records:
    """The `xe_instruction` records of some code. Bits that are no instruction get opcode 0."""
    offsets, stored, is_compacted = split(code)
    dwords = np.ascontiguousarray(stored.T, np.int64)
    opcode = Bits(dwords, generation, "common")["opcode"]
    formats = {name: _has_format(opcode, name) for name in _DECODERS}
    if is_compacted.any():
        compact = Bits(dwords[:, is_compacted], generation, "compact")
        is_ternary = formats["ternary"] | formats["bfn"] | formats["dpas"]
        dwords[:, is_compacted] = expand(
            compact, is_ternary[is_compacted], formats["dpas"][is_compacted]
        )
    sizes = np.minimum(np.where(is_compacted, 8, 16), len(code) // 8 * 8 - offsets)

    result = np.zeros(len(offsets), INSTRUCTION)
    result["lanes"] = 1
    for name, (decoder, base, may_be_compacted) in _DECODERS.items():
        (rows,) = np.nonzero(formats[name] & ((sizes == 16) | is_compacted & may_be_compacted))
        if len(rows):
            bits = Bits(dwords[:, rows], generation, "common", *base)
            part = np.zeros(len(rows), INSTRUCTION)
            is_valid = _common(bits, part) & decoder(bits, part)
            # NumPy copies plain bytes much faster than nested records.
            result.view("V128")[rows[is_valid]] = part.view("V128")[is_valid]
    result["bits"], result["offset"], result["size"] = stored, offsets, sizes
    return result


def _among(values: Numbers, *chosen: int) -> Mask:
    table = np.zeros(128, bool)
    table[list(chosen)] = True
    return table[values]


def _has_format(opcode: Numbers, name: str) -> Mask:
    return _among(opcode, *(each.code for each in opcodes().values() if each.format == name))


def _is(bits: Bits, *names: str) -> Mask:
    return _among(bits["opcode"], *(opcodes()[name].code for name in names))


def _has_two_sources(bits: Bits) -> Mask:
    return _is(bits, *(name for name, each in opcodes().items() if each.sources == 2))


def _named(values: Numbers, kind: str, *names: str) -> Mask:
    """Whether each value is one of these codes, or without names, any code of that kind."""
    return _among(values, *(codes(kind)[name] for name in names or codes(kind)))


def _remove(operand: Records, where: Mask) -> None:
    operand.view("V16")[where] = bytes(16)


def _common(bits: Bits, out: Records) -> Mask:
    for name in ("opcode", "scoreboard", "flag", "predicate_invert", "no_mask"):
        out[name] = bits[name]
    is_wide, predicate = bits.generation.register_bytes == 64, bits["predicate"]
    out["lanes"] = 1 << bits["exec_size"]
    out["first_channel"] = bits["channel_offset"] * (8 if is_wide else 4)
    out["predicate"] = predicate + (ANY_PREDICATE - 2) * (is_wide & (predicate > 1))
    return (bits["exec_size"] <= 5) & (predicate < ANY_PREDICATE)


def _arithmetic(bits: Bits, out: Records, condition: Numbers) -> Mask:
    out["saturate"], out["acc_write"] = bits["saturate"], bits["acc_write"]
    out["condition"] = condition
    is_valid: Mask = (condition == 0) | _named(condition, "condition")
    for name in _OPERANDS:
        is_valid &= _named(out[name]["type"], "type")
    return is_valid


def _direct(bits: Bits, name: str, operand: Records) -> None:
    operand["file"] = np.where(bits[f"{name}_grf"], File.GRF, File.ARF)
    operand["number"] = bits[f"{name}_register"]


def _immediate(operand: Records, where: Mask, type_: Numbers, value: Numbers) -> None:
    _remove(operand, where)
    operand["file"][where] = File.IMMEDIATE
    operand["type"][where], operand["value"][where] = type_[where], value[where]


def _basic_register(bits: Bits, name: str, operand: Records) -> Mask:
    """Decode where an operand is, and return whether it is indirect."""
    _direct(bits, name, operand)
    is_indirect = bits.is_set(f"{name}_indirect")
    operand["type"], operand["value"] = bits[f"{name}_type"], bits[f"{name}_byte"]
    if is_indirect.any():
        operand["file"][is_indirect] = File.INDIRECT
        operand["number"][is_indirect] = bits[f"{name}_address"][is_indirect]
        operand["value"][is_indirect] = bits.signed(f"{name}_indirect_offset")[is_indirect]
    return is_indirect


def _basic_source(bits: Bits, name: str, operand: Records) -> Mask:
    is_indirect = _basic_register(bits, name, operand)
    vstride, width, type_ = (bits[f"{name}_{each}"] for each in ("vstride", "width", "type"))
    has_rows = is_indirect & (vstride == (1 << bits.width(f"{name}_vstride")) - 1)
    operand["file"][has_rows] = File.INDIRECT_ROWS
    operand["vstride"], operand["width"] = _STRIDES[vstride], 1 << width
    operand["hstride"] = _STRIDES[bits[f"{name}_hstride"]]
    operand["modifier"] = bits[f"{name}_modifier"]

    is_immediate, log_size = bits.is_set(f"{name}_immediate"), type_ & 3
    value = np.where(log_size == 3, bits["immediate64"], bits["immediate"])
    value[log_size == 1] &= 0xFFFF
    _immediate(operand, is_immediate, type_ + PACKED * (log_size == 0), value)
    has_region: Mask = (width <= 4) & (has_rows | (vstride < len(STRIDES)))
    return is_immediate | has_region


def _basic(bits: Bits, out: Records) -> Mask:
    is_math, is_sync, function = _is(bits, "math"), _is(bits, "sync"), bits["condition"]
    _basic_register(bits, "dst", out["dst"])
    out["dst"]["hstride"] = _STRIDES[bits["dst_stride"]]
    _remove(out["dst"], is_sync)

    has_src1 = np.where(is_math, _named(function, "math", *_BINARY_MATH), _has_two_sources(bits))
    is_valid = _basic_source(bits, "src0", out["src0"])
    is_valid &= _basic_source(bits, "src1", out["src1"]) | ~has_src1
    _remove(out["src1"], ~has_src1)

    # An immediate takes the bits of src1, and a long one also those of the condition.
    in_src0, in_src1 = (out[name]["file"] == File.IMMEDIATE for name in ("src0", "src1"))
    is_long = in_src0 & (bits["src0_type"] & 3 == 3)
    is_valid &= ~(in_src0 & has_src1) & ~(in_src1 & (bits["src1_type"] & 3 == 3))

    has_function = is_math | is_sync
    out["function"] = function * has_function
    is_known = np.where(is_math, _named(function, "math"), _named(function, "sync"))
    is_valid &= ~has_function | is_known & ~is_long
    _drop_mme(out, is_math & _named(function, "math", "invm", "rsqtm"))
    return is_valid & _arithmetic(bits, out, function * ~(has_function | is_long))


def _drop_mme(out: Records, where: Mask) -> None:
    """The subregister fields of the division macros name extra accumulators, and not offsets."""
    for name in _OPERANDS:
        out[name]["value"][where & (out[name]["file"] != File.IMMEDIATE)] = 0


def _ternary_registers(bits: Bits, out: Records) -> None:
    for name in _OPERANDS:
        _direct(bits, name, out[name])
        out[name]["type"] = bits["float"] << 3 | bits[f"{name}_type"]
        out[name]["value"] = bits[f"{name}_subregister"] * (bits.generation.register_bytes // 32)


def _ternary_operands(bits: Bits, out: Records, *, has_modifiers: bool) -> Mask:
    _ternary_registers(bits, out)
    out["dst"]["hstride"] = 1 << bits["dst_stride"]
    is_valid = np.ones(len(out), bool)
    for name in _OPERANDS[1:]:
        operand, hstride = out[name], _STRIDES[bits[f"{name}_hstride"]]
        vstride = hstride if name == "src2" else np.take(TERNARY_VSTRIDES, bits[f"{name}_vstride"])
        width = np.where(hstride == 0, 1, np.maximum(vstride // np.maximum(hstride, 1), 1))
        operand["vstride"], operand["width"], operand["hstride"] = vstride, width, hstride
        operand["modifier"] = bits[f"{name}_modifier"] * has_modifiers
        if name != "src1":
            is_immediate, type_ = bits.is_set(f"{name}_immediate"), operand["type"].copy()
            _immediate(operand, is_immediate, type_, bits[f"{name}_value"])
            is_valid &= ~is_immediate | (type_ & 3 == 1)
    return is_valid


def _ternary(bits: Bits, out: Records) -> Mask:
    is_valid = _ternary_operands(bits, out, has_modifiers=True)
    _drop_mme(out, _is(bits, "madm"))
    return is_valid & _arithmetic(bits, out, bits["condition"])


def _bfn(bits: Bits, out: Records) -> Mask:
    out["function"] = bits["table"]
    is_valid = _ternary_operands(bits, out, has_modifiers=False)
    return is_valid & _arithmetic(bits, out, np.zeros(len(out), np.int64))


def _dpas(bits: Bits, out: Records) -> Mask:
    _ternary_registers(bits, out)
    out["repeat"], out["depth"] = bits["repeat"] + 1, 1 << bits["depth"]
    for name in ("src1", "src2"):
        out[name]["precision"] = bits[f"{name}_precision"]
    exists = _is(bits, "dpas") | (bits.generation.arch == "xe_hpg")
    return exists & _arithmetic(bits, out, np.zeros(len(out), np.int64))


def _send(bits: Bits, out: Records) -> Mask:
    for name in _OPERANDS[:3]:
        _direct(bits, name, out[name])
    for name in ("end_of_thread", "src1_length", "desc_in_a0", "exdesc_in_a0"):
        out[name] = bits[name]
    for name in ("exbso", "exdesc_address"):
        out[name] = bits[name] * bits["exdesc_in_a0"]
    # Those two take bits 15 to 18 of the extended descriptor. From Xe2 on, `ugm` has no exbso, and
    # the bits that remain are an offset to add to its addresses.
    has_offset = _named(bits["sfid"], "sfid", "ugm") & (bits.generation.arch in ("xe2", "xe3"))
    out["exbso"][has_offset] = 0
    taken = np.where(has_offset, 0x70000, 0x78000) * bits["exdesc_in_a0"]
    out["function"], out["exdesc"] = bits["sfid"], bits["exdesc_11_31"] << 11 & ~taken
    out["desc"] = bits["desc"] * (1 - bits["desc_in_a0"])
    if bits.generation.arch == "xe3":
        # A gathered payload has no src1, whose length is then the word at which s0's list starts.
        gathers = (bits["src0_grf"] == 0) & (bits["src0_register"] >> 4 == codes("register")["s"])
        out["src0"]["value"] = 2 * bits["src1_length"] * gathers
        out["src1_length"][gathers] = 0
    return np.ones(len(out), bool)


def _branch(bits: Bits, out: Records) -> Mask:
    is_immediate, has_uip = bits.is_set("jip_immediate"), _has_two_sources(bits)
    out["branch_control"] = bits["branch_control"]
    out["jip"], out["uip"] = bits.signed("jip") * is_immediate, bits.signed("uip") * has_uip
    for name, is_present in ("dst", _is(bits, "call", "calla")), ("src0", ~is_immediate):
        _direct(bits, name, out[name])
        out[name]["type"], out[name]["value"] = codes("type")["d"], bits[f"{name}_byte"]
        out[name]["hstride" if name == "dst" else "width"] = 1
        _remove(out[name], ~is_present)
    return is_immediate | _is(bits, "jmpi", "call", "calla", "ret")


def _nop(bits: Bits, out: Records) -> Mask:
    return np.ones(len(out), bool)


# For each format: its function, the groups of fields that it reads, and if it may be compacted.
_DECODERS = {
    "basic": (_basic, ("basic",), True),
    "ternary": (_ternary, ("ternary",), True),
    "bfn": (_bfn, ("ternary", "bfn"), True),
    "dpas": (_dpas, ("ternary", "dpas"), True),
    "send": (_send, ("send",), False),
    "branch": (_branch, ("basic", "branch"), False),
    "nop": (_nop, (), False),
}
