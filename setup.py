"""Builds the emulator's extension. Everything else is in pyproject.toml."""

import os
from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

# Contraction would change the bits. The other two floating-point flags change no value: they let
# loops with a square root or a selection vectorise. Instruction sets are chosen at run time.
FLAGS = ["-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
FLAGS += ["-fno-strict-aliasing", "-fvisibility=hidden", "-g0", "-pthread"]
FLAGS += os.environ.get("EMUGPU_CFLAGS", "").split()  # unlike CFLAGS, these come last

engine = Extension(
    "emugpu.backends.cpu._emugpu_engine",
    sources=[
        "emugpu/backends/cpu/_emugpu_engine.pyx",
        *sorted(glob("emugpu/backends/cpu/native/*.c")),
    ],
    depends=sorted(glob("emugpu/**/*.h", recursive=True)),
    include_dirs=["emugpu/backends/cpu/native", "emugpu/numerics", numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    extra_compile_args=FLAGS,
    extra_link_args=["-pthread"],
    libraries=["m"],
)

setup(ext_modules=cythonize([engine], build_dir="build/cython"))
