"""A plan's OpenCL program, made without a device."""

from emugpu.backends.opencl.binding import described_placements
from emugpu.backends.opencl.dispatch import schedule_of
from emugpu.planning.opencl.kernels import with_kernel


def schedule_for(plan, dialect):
    return schedule_of(with_kernel(plan, dialect), dialect, described_placements(plan))


def source_for(plan, dialect):
    return schedule_for(plan, dialect).source
