"""Refusing a single-valued option that is given twice. typer would silently keep the last value."""

from __future__ import annotations

from collections import Counter
from typing import Any

from typer.core import TyperCommand

from emugpu.errors import InvalidProblem


class WithoutRepeats(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple and not option.is_flag:
                raise InvalidProblem(f"{option.opts[0]} is given {count} times; it takes one value")
        return super().parse_args(ctx, args)
