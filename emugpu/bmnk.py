"""oneDNN's bmnk mappers, which express a contraction or a convolution as a batched GEMM.

A `Layout` says where a tensor's elements lie, and a `View` reads one through index expressions
in `Var`s. A `Mapper` sorts the variables into b, m, n and k, and translates layouts to those
terms. With a `BlockMapper`, it translates them back. All are immutable, and none holds data.
"""

from emugpu.lowering.expression import Expr, Var
from emugpu.lowering.layout import Block, Layout, MappingError
from emugpu.lowering.mappers import BlockMapper, Mapper
from emugpu.lowering.view import View

__all__ = ["Block", "BlockMapper", "Expr", "Layout", "Mapper", "MappingError", "Var", "View"]
