# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""The one engine of all three implementations: stage, continue a chain over k, run the steps."""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.stdlib cimport getenv as c_getenv, llabs
from libc.string cimport memcpy, memset, strcmp

import ml_dtypes
import numpy as np

from emugpu.errors import InvalidProblem

cnp.import_array()

include "engine/native.pxi"
include "engine/settings.pxi"
include "engine/job.pxi"
include "engine/binding.pxi"
include "engine/window.pxi"
include "engine/staging.pxi"
include "engine/epilogue.pxi"
include "engine/schedule.pxi"
include "engine/walk.pxi"
include "engine/stepping.pxi"


cdef class Engine:
    """A plan's arithmetic. It trusts that the arrays and the launches fit the plan's problem."""

    cdef Arithmetic arithmetic
    cdef tuple names

    def __cinit__(self, plan, uint32_t dropout_threshold):
        self.names = tuple(plan.problem.operands())
        read_arithmetic(&self.arithmetic, plan, self.names, dropout_threshold)

    def run(self, dict arrays, cnp.ndarray launch_table):
        cdef Job job
        bind(&job, &self.arithmetic, chosen_kernels(), self.names, arrays)
        pair_terms_if_they_fit(&job)
        walk_launches(&job, <int64_t *>cnp.PyArray_DATA(launch_table), len(launch_table))
