"""Turns a zebin into the image that the executor loads, which `native/image.h` describes."""

from __future__ import annotations

import numpy as np

from emugpu.devices.device import Device
from emugpu.errors import Unsupported
from emugpu.plans.dot import matrix_dot
from emugpu.xe import records
from emugpu.xe.document import read_document
from emugpu.xe.generations import GENERATIONS, Generation, require_virtual
from emugpu.xe.kernels import Kernel, read_kernels
from emugpu.xe.linking import data_relocations, linked_code, segment_contents
from emugpu.xe.records import Records, Segment
from emugpu.xe.zebin import Zebin, malformed, read_zebin

MOST_ZEBIN_BYTES = 1 << 28
MOST_CODE_BYTES = 1 << 24  # A decoded instruction takes up to 16 times its size.


class _Tables:
    """The part of an image that follows its header."""

    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self._end = records.IMAGE.itemsize
        self._texts: dict[str, tuple[int, int]] = {}

    def add(self, table: Records) -> tuple[int, int]:
        offset, padding = self._end, -table.nbytes % 8
        self.parts += [table.tobytes(), bytes(padding)]
        self._end += table.nbytes + padding
        return offset, len(table)

    def add_text(self, text: str) -> tuple[int, int]:
        if text not in self._texts:
            self._texts[text] = self.add(np.frombuffer(text.encode() + b"\0", np.uint8))
        return self._texts[text]


def build_image(zebin: bytes, device: Device) -> bytes:
    """Load and decode a program for a device.

    Raises InvalidProblem if the zebin is malformed, and Unsupported if the virtual GPU cannot run
    it. Bits that are no instruction fail only when a thread reaches them.
    """
    generation, limits = require_virtual(device), device.architecture
    if len(zebin) > MOST_ZEBIN_BYTES:
        raise Unsupported(f"the program has {len(zebin)} bytes; the limit is {MOST_ZEBIN_BYTES}")
    program = read_zebin(zebin)
    _check_architecture(program, device, generation)
    if ".ze_info" not in program.sections:
        raise malformed("it has no .ze_info section")
    kernels = read_kernels(read_document(bytes(program.sections[".ze_info"])), limits.max_slm_bytes)
    _check_code(program, kernels)

    header, tables = np.zeros((), records.IMAGE), _Tables()
    header["architecture"], header["hw_threads"] = generation.number, device.hw_threads
    header["max_slm_bytes"], header["max_group_size"] = limits.max_slm_bytes, limits.max_group_size
    for index, format_ in enumerate(records.DPAS_FORMATS):
        if device.unit != "none" and (dot := matrix_dot(device.unit, format_, format_)):
            header["units"][index] = list(dot.unit_fields().values())
    for segment in Segment:
        data, size = segment_contents(program, segment)
        header["segments"][segment] = tables.add(np.frombuffer(data, np.uint8)), size
    header["relocations"] = tables.add(data_relocations(program))
    table = np.zeros(len(kernels), records.KERNEL)
    for record, kernel in zip(table, kernels, strict=True):
        _write_kernel(record, kernel, program, generation, tables)
    header["kernels"] = tables.add(table)
    return b"".join([header.tobytes(), *tables.parts])


def _check_architecture(program: Zebin, device: Device, generation: Generation) -> None:
    if (family := program.core_family()) not in (0, generation.core_family):
        titles = {each.core_family: each.title for each in GENERATIONS.values()}
        built_for = titles.get(family, f"another architecture (core family {family:#x})")
        raise Unsupported(
            f"the program was built for {built_for}, and {device.name} is {generation.title}"
        )


def _check_code(program: Zebin, kernels: list[Kernel]) -> None:
    for kernel in kernels:
        if f".text.{kernel.name}" not in program.sections:
            raise malformed(f"kernel {kernel.name[:200]!r} has no code")
    size = sum(len(program.sections[f".text.{kernel.name}"]) for kernel in kernels)
    if size > MOST_CODE_BYTES:
        raise Unsupported(f"the program has {size} bytes of code; the limit is {MOST_CODE_BYTES}")


def _write_kernel(
    record: np.void, kernel: Kernel, program: Zebin, generation: Generation, tables: _Tables
) -> None:
    for name, value in kernel.numbers.items():
        record[name] = value
    section, entry = f".text.{kernel.name}", int(record["entry"])
    instructions, relocations = linked_code(program, section, entry, generation)
    parameters = [
        (kind, size, *map(tables.add_text, texts)) for kind, size, *texts in kernel.parameters
    ]
    record["name"] = tables.add_text(kernel.name)
    record["attributes"] = tables.add_text(kernel.attributes)
    record["instructions"] = tables.add(instructions)
    record["relocations"] = tables.add(relocations)
    record["payload"] = tables.add(np.array(kernel.payload, records.PAYLOAD))
    record["parameters"] = tables.add(np.array(parameters, records.PARAMETER))
