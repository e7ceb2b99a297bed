"""Instructions for IGA to judge: the compiler's, the assembler's, and every compacted form.

    python tests/xe/iga_cases.py

writes a sample of them, with IGA's text, to tests/data/iga_instructions.csv.
"""

import csv
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from xe.encoder import assemble
from xe.iga_comparison import disassemble

from emugpu.xe import encoding
from emugpu.xe.decoder import decode
from emugpu.xe.generations import GENERATIONS
from emugpu.xe.records import File
from emugpu.xe.zebin import read_zebin

SAMPLE = Path(__file__).parents[1] / "data" / "iga_instructions.csv"
_OCLOC_DEVICES = {"xe_hpg": "dg2", "xe_hpc": "pvc", "xe2": "bmg", "xe3": "ptl"}

_EVERYWHERE = """
    again:
    (W&~f1.1) mov (8|M8) (sat)r3.2<2>:w -(abs)r200.3<8;4,2>:f {F@2}
    mov (8|M0) r[a0.3,-64]<1>:ud r[a0.4,36]<4;4,1>:ud {$3.src}
    mov (8|M0) r5.1<4>:ub r[a0.0,7]<2,1>:ub {@2,$3.dst}
    mov (8|M0) r5.0<1>:uw 0x76543210:uv
    mov (8|M0) r5.0<1>:w 0xFEDC3210:v
    mov (4|M0) r5.0<1>:f 0x30405060:vf
    mov (1|M0) r5.1<1>:uq 0xFEDCBA9876543210:uq
    mov (1|M0) f1.1<1>:uw sr0.2<0;1,0>:ud {A@1}
    movi (8|M0) r5.0<1>:ud r[a0.0]<1,0>:ud null<0;1,0>:ud
    add (16|M16) (ov)f1.0 r5.0<1>:w acc0.0<1;1,0>:w -3:w {I@7}
    add (8|M0) r5.0<1>:d r6.0<1;1,0>:d r[a0.2,-4]<0;1,0>:d
    and (8|M0) r5.0<1>:ud ~r6.0<1;1,0>:ud ~r7.1<0;1,0>:ud
    cmp (16|M0) (un)f0.1 null<1>:f r6.0<1;1,0>:f 0x3F800000:f
    sel (16|M0) (ge)f0.0 r5.0<1>:hf r6.0<1;1,0>:hf 0x3C00:hf
    math.inv (8|M0) r5.0<1>:f -r6.0<1;1,0>:f
    math.rsqtm (8|M0) (eo)f0.0 r5.mme2:f r6.nomme<1;1,0>:f
    mad (8|M0) (lt)f0.0 (sat)r5.0<1>:f -r6.1<0;0>:f (abs)r7.0<8;1>:f acc0.0<1>:f
    mad (8|M0) r5.0<2>:w -5:w r7.0<4;2>:w 9:w
    add3 (8|M0) r5.0<1>:d r6.0<1;0>:d -r7.2<0;0>:uw r8.0<2>:w
    csel (8|M0) (gt)f0.0 r5.0<1>:f r6.0<1;0>:f r7.0<1;0>:f r8.0<1>:f
    bfn.0xD8 (8|M0) r5.0<1>:ud r6.0<1;0>:ud r7.0<1;0>:ud r8.3<0>:ud
    dp4a (8|M0) r5.0<1>:d r6.0<1;0>:d r7.0<1;0>:ud r8.0<1>:d
    dpas.8x3 (LANES|M0) r10:f null:f r20:bf r30.0:bf {$5}
    dpas.8x8 (LANES|M0) r10:d r10:d r20:s4 r30.0:ub {@1,$5}
    (f0.1) if (16|M0) again out
    else (16|M0) out out
    endif (16|M0) out
    (~f0.0) while (16|M0) again
    break (16|M0) out out
    (f1.0) goto.b (32|M0) again again
    join (32|M0) out
    (W&f0.0) jmpi out
    (W) jmpi r4.1
    out:
    nop
    sync.allwr 0x12:ud
    send.ugm (16|M0) null r20 r22:2 0x0 0x04000584 {A@1,$9}
    send.ugm (16|M0) r2 r20 null:0 0x03000000 a0.0 {$2}
    send.dc0 (8|M0) r2 r20 null:0 0x0 0x021802FE {$2}
    (W) send.gtwy (1|M0) null r127 null:0 0x0 0x02000010 {EOT}
"""
_ONLY = {
    "xe_hpg": """
        (f0.0.any16h) mov (16|M0) r5.0<1>:d 1:d
        (~f0.1.allv) mach (4|M4) r5.0<1>:d r6.0<1;1,0>:d r7.0<1;1,0>:d {AccWrEn}
        dpasw.8x8 (8|M0) r10:f r10:f r20:hf r30.0:hf {$1}
        send.ugm (8|M0) null r13 r25:2 a0.2 0x220E0504 {ExBSO,$7}
    """,
    "xe_hpc": """
        (f3.1.any) macl (16|M0) r5.0<1>:d r6.0<1;1,0>:d r7.0<1;1,0>:d {L@1}
        mov (1|M0) r5.63<1>:ub r6.33<0;1,0>:ub {$31.dst}
        dpas.8x8 (16|M0) r10:f r10:f r20:tf32 r30.0:tf32 {$17}
        (W) sync.bar f2.1:uw
        (W) sync.bar 0x3:ud
    """,
    "xe2": """
        (~f2.0.all) mov (32|M0) r[a0.1,-1023]<1>:ub r[a0.2,1023]<1;1,0>:ub
        send.ugm (16|M0) r2 r20 null:0 0xFFFF0000 0x04100580 {I@2,$20}
        send.ugm (16|M0) r2 r20 null:0 0x88000:a0.2 0x42100500 {$20}
    """,
    "xe3": """
        mov (16|M0) r5.0<1>:hf r6.0<1;1,0>:hf8
        mov (1|M0) s0.1<1>:ud 0x04030201:ud
        send.ugm (16|M0) null r[s0.8] 0x0 0x06000584 {$1}
    """,
}


def listing(arch):
    """Assembly with every kind of field in it."""
    return (_EVERYWHERE + _ONLY[arch]).replace("LANES", str(_lanes(arch)))


def _lanes(arch):
    return GENERATIONS[arch].register_bytes // 4


def compiled(arch, source=None, options=""):
    """The zebin of some OpenCL C, by default that of kernels.cl."""
    command = [os.environ["EMUGPU_OCLOC"], "compile", "-file", "kernels.cl", "-q"]
    command += ["-device", _OCLOC_DEVICES[arch], "-output", "kernels", "-output_no_suffix"]
    command += ["-options", f"-cl-std=CL2.0 -DLANES={_lanes(arch)} {options}"]
    with tempfile.TemporaryDirectory() as folder:
        source = source or Path(__file__).with_name("kernels.cl").read_text()
        Path(folder, "kernels.cl").write_text(source)
        subprocess.run(command, cwd=folder, check=True)
        return Path(folder, "kernels.bin").read_bytes()


def compacted(arch, count):
    """Compacted instructions with random indices, and IGA's text, where that is faithful."""
    generation, rng, code = GENERATIONS[arch], random.Random(0), []
    layout = encoding.fields(generation.register_bytes)["compact"]
    for name in rng.choices(("add", "mov", "mad", "dpas"), k=count):
        opcode, word = encoding.opcodes()[name], 1 << 29
        # These numbers are valid in both files of registers.
        values = {f"{each}_register": rng.choice((0x20, 0x21)) for each in ("dst", "src0", "src1")}
        values["opcode"] = opcode.code
        if opcode.sources == 3:
            values["src2_register"] = 0x21
        for table, entries in encoding.compaction(generation.compaction).items():
            if f"{table}_index" in layout and table.endswith("3") == (opcode.sources == 3):
                values[f"{table}_index"] = rng.randrange(len(entries))
        for field, value in values.items():
            for first, width in layout[field]:
                word, value = word | value % (1 << width) << first, value >> width
        code.append(word.to_bytes(8, "little"))
    records = decode(b"".join(code), generation)
    lines = disassemble(arch, b"".join(code))
    return [line for record, line in zip(records, lines, strict=True) if _is_sound(record, line[1])]


def _is_sound(record, text):
    """Indices may not suit each other. IGA also rounds a misaligned subregister down."""
    operands = [record[name] for name in ("dst", "src0", "src1", "src2")]
    offsets = [
        (each["value"], 1 << (each["type"] & 3))
        for each in operands
        if each["file"] != File.IMMEDIATE
    ]
    is_aligned = all(int(offset) % int(size) == 0 for offset, size in offsets)
    return record["opcode"] and is_aligned and not re.search(r"illegal|INVALID|\?", text)


def _sample(arch):
    """The listing, and one instruction of each form among the others."""
    program = read_zebin(compiled(arch))
    sections = [bytes(code) for name, code in program.sections.items() if name.startswith(".text")]
    others = [line for code in sections for line in disassemble(arch, code) if len(line[0]) <= 16]
    forms = {
        (len(bits), re.search(r"(?:^|\) )([a-z][\w.]*)", text)[1]): (bits, text)
        for bits, text in others
    }
    return [
        *disassemble(arch, assemble(arch, listing(arch))),
        *forms.values(),
        *compacted(arch, 120),
    ]


if __name__ == "__main__":
    rows = [(arch, bits.hex(), text) for arch in GENERATIONS for bits, text in _sample(arch)]
    with SAMPLE.open("w") as file:
        csv.writer(file, lineterminator="\n").writerows([("arch", "bytes", "text"), *rows])
