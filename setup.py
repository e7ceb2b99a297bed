"""Builds the emulator's extensions. Everything else is in pyproject.toml."""

import os
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

NATIVE = "emugpu/backends/cpu/native"
C_SOURCES = {
    "isa": sorted(glob(f"{NATIVE}/isa_*.c")),
    "_emugpu_engine": [f"{NATIVE}/pool.c", f"{NATIVE}/scratch.c"],
}

# Contraction would change the bits. The other two floating-point flags change no value: they let
# loops with a square root or a selection vectorise. Instruction sets are chosen at run time.
FLAGS = ["-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
FLAGS += ["-fno-wrapv", "-fno-strict-aliasing", "-fvisibility=hidden", "-g0", "-pthread"]
FLAGS += os.environ.get("EMUGPU_CFLAGS", "").split()  # unlike CFLAGS, these come last

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
}


class ParallelBuild(build_ext):
    """Compiles all files in parallel. setuptools compiles each extension's files serially."""

    def build_extensions(self):
        compile_all = self.compiler.compile

        with ThreadPoolExecutor(os.cpu_count()) as pool:

            def compile_each(sources, **options):
                jobs = [pool.submit(compile_all, [source], **options) for source in sources]
                return [built for job in jobs for built in job.result()]

            self.compiler.compile, self.parallel = compile_each, len(self.extensions)
            super().build_extensions()


def extension(source):
    name = Path(source).stem
    return Extension(
        source.removesuffix(".pyx").replace("/", "."),
        sources=[source, *C_SOURCES.get(name, ())],
        depends=sorted(glob("emugpu/**/*.h", recursive=True)),
        include_dirs=[NATIVE, "emugpu/numerics", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=FLAGS,
        extra_link_args=["-pthread"],
        libraries=["m"],
    )


# `isa` takes the longest to compile, so it starts first.
sources = sorted(glob("emugpu/**/*.pyx", recursive=True), key=lambda x: Path(x).stem != "isa")
setup(
    ext_modules=cythonize(
        [extension(source) for source in sources],
        build_dir="build/cython",
        compiler_directives=DIRECTIVES,
        quiet=True,
    ),
    cmdclass={"build_ext": ParallelBuild},
)
