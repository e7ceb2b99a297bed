"""Builds the extensions and the OpenCL driver. Everything else is in pyproject.toml."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

NATIVE = "emugpu/backends/cpu/native"
XE_SOURCES = [*sorted(glob("emugpu/xe/native/**/*.c", recursive=True)), f"{NATIVE}/pool.c"]
PAIR_SOURCES = sorted(glob(f"{NATIVE}/pairs_*.c"))
DRIVER = "emugpu/xe/driver"
# Plain shared libraries, with no Python in them.
LIBRARIES = {
    "libemugpu_opencl": [*sorted(glob(f"{DRIVER}/*.c")), *XE_SOURCES],
    "libemugpu_forwarder": [f"{DRIVER}/forwarder/forwarder.c"],
}
C_SOURCES = {
    "executor": XE_SOURCES,
    "isa": sorted(glob(f"{NATIVE}/isa_*.c")),
    "pair_schedule": PAIR_SOURCES,
    "intervals": PAIR_SOURCES,
    "row_reductions": sorted(glob(f"{NATIVE}/rows_*.c")),
    "row_steps": sorted(glob(f"{NATIVE}/steps_*.c")),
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
    """Compiles all files in parallel, and each once, even if several extensions have it."""

    def get_ext_filename(self, name):
        if name.rpartition(".")[2] in LIBRARIES:
            return os.path.join(*name.split(".")) + ".so"
        return super().get_ext_filename(name)

    def build_extensions(self):
        compile_all, jobs, lock = self.compiler.compile, {}, threading.Lock()

        with ThreadPoolExecutor(os.cpu_count()) as pool:

            def compile_each(sources, **options):
                with lock:
                    for source in sources:
                        if source not in jobs:
                            jobs[source] = pool.submit(compile_all, [source], **options)
                return [built for source in sources for built in jobs[source].result()]

            self.compiler.compile, self.parallel = compile_each, len(self.extensions)
            super().build_extensions()


def extension(path, sources, link_flags=()):
    return Extension(
        path.replace("/", "."),
        sources=sources,
        depends=sorted(glob("emugpu/**/*.h", recursive=True)),
        include_dirs=[NATIVE, "emugpu/numerics", "emugpu/xe/native", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=FLAGS,
        extra_link_args=["-pthread", *link_flags],
        libraries=["m"],
    )


def module(source):
    return extension(source.removesuffix(".pyx"), [source, *C_SOURCES.get(Path(source).stem, ())])


def library(name):
    # The ICD loader has functions of the same names, and may unload a driver that has threads.
    flags = ["-Wl,-Bsymbolic,-z,nodelete", "-ldl"]
    return extension(f"{DRIVER}/{name}", LIBRARIES[name], flags)


# `isa` takes the longest to compile, so it starts first.
sources = sorted(glob("emugpu/**/*.pyx", recursive=True), key=lambda x: Path(x).stem != "isa")
setup(
    ext_modules=cythonize(
        [module(source) for source in sources],
        build_dir="build/cython",
        compiler_directives=DIRECTIVES,
        quiet=True,
    )
    + [library(name) for name in LIBRARIES if sys.platform == "linux"],
    cmdclass={"build_ext": ParallelBuild},
)
