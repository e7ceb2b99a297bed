"""oneDNN's bmnk mappers, which see a contraction or a convolution as a batched GEMM.

A `Layout` says where a tensor's elements lie, and a `View` reads one through index expressions
in `Var`s. A `Mapper` sorts the variables into b, m, n and k, and translates layouts to those
terms. With a `BlockMapper`, it translates them back. All are immutable, and none holds data.
"""

from emugpu.problem.expression import Expr, Var
from emugpu.problem.layout import Block, Layout, MappingError
from emugpu.problem.mappers import BlockMapper, Mapper
from emugpu.problem.view import View

__all__ = ["Block", "BlockMapper", "Expr", "Layout", "Mapper", "MappingError", "Var", "View"]
