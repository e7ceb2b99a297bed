"""DPAS in software, for a driver with sub-groups, so that the kernel around it can run.

It has the operands' layout that Intel's extension gives, and the arithmetic of any unit.
"""

from dataclasses import replace

from emugpu import Device
from emugpu.backends import opencl
from emugpu.backends.opencl import dpas, source
from emugpu.backends.opencl.hardware import choose_device
from emugpu.backends.opencl.session import own_session
from emugpu.devices.dialect import dpas_of
from emugpu.devices.files import as_device
from emugpu.plans.dot import matrix_dot

INSTRUCTION = """
#define BITS (256 / DPAS_K)
#define FIELD(word, index) ((word) >> BITS * (index) & ~0u >> 32 - BITS)
#undef DPAS
#define DPAS(a, b, c) soft_dpas(WIDENED(a), as_uint8(b), as_uint8(c))
#if DPAS_K == 8
#define WIDENED(a) (uint8)(as_uint4(a), (uint4)0)
#elif DOT_LANES == 8
#define WIDENED(a) as_uint8(a)
#else
#define WIDENED(a) convert_uint8(as_ushort8(a))
#endif

uint8 soft_dpas(uint8 a, uint8 b, uint8 c) {
    uint rows[8], column[8], sums[8];
    vstore8(a, 0, rows), vstore8(b, 0, column), vstore8(c, 0, sums);
    ROLLED for (int row = 0; row < 8; row++) {
        float x[DPAS_K], y[DPAS_K];
        ROLLED for (int h = 0; h < DPAS_K; h++) {
            int share = MAX_OF(DPAS_K / DOT_LANES, 1);
            uint word = DPAS_K == 8 ? intel_sub_group_shuffle(rows[row / 2], row % 2 * 8 + h)
                                        : intel_sub_group_shuffle(rows[row], h / share);
            x[h] = widen(SOFT_SRC, FIELD(word, h % share));
            y[h] = widen(SOFT_WEIGHTS, FIELD(column[h / PER_WORD], h % PER_WORD));
        }
#if DOT_INTEGER
        ROLLED for (int h = 0; h < DPAS_K; h++) sums[row] += (int)(x[h] * y[h]);
#else
        emu_unit unit = SOFT_UNIT;
        ROLLED for (int h = 0; h < DPAS_K; h++)
            x[h] = emu_unit_input(unit, x[h]), y[h] = emu_unit_input(unit, y[h]);
        sums[row] = emu_bits(emu_unit_dot(unit, x, y, emu_float(sums[row])));
#endif
    }
    return vload8(0, sums);
}
"""


def install(backend, claimed, real):
    """The device says that it is the preset `claimed`, and computes as the unit `real`."""
    session = own_session(choose_device(backend))
    session.dialect = replace(session.dialect, dpas=dpas_of(as_device(claimed), has_tf32=True))
    opencl.dialect_of = lambda device: session.dialect
    opencl.identify = lambda device: Device("generic", 4, 64)  # for the tiles of a GPU
    text, defines, marker = source._fixed_text, dpas.defines_of, "/* Packs `count` elements"

    def defines_of(plan, dialect):
        formats = plan.arithmetic.dot.factors
        types = [x.replace("tf32", "f32") for x in formats or (plan.gemm.b_type, plan.gemm.a_type)]
        fields = matrix_dot(real, *formats).unit_fields().values() if formats else ()
        soft = {"SOFT_SRC": f"TYPE_{types[0]}", "SOFT_WEIGHTS": f"TYPE_{types[1]}"}
        return defines(plan, dialect) | soft | {"SOFT_UNIT": source.initializer(fields)}

    source._fixed_text = lambda names: text(names).replace(marker, INSTRUCTION + marker)
    dpas.defines_of = defines_of
