"""Checks of the numbers that the library's classes are given."""

from __future__ import annotations

import operator
from typing import Any

from warpsmith._core.expr import Expr
from warpsmith.errors import CompileError


def is_static(value: Any) -> bool:
    return not isinstance(value, Expr) or value.is_constant


def constant(value: Any, what: str, least: int = 0) -> int:
    """`value`, which must be known while the kernel is parsed."""
    if not is_static(value):
        raise CompileError(
            f"{what} must be a constant, but {value} is a run-time value",
            help="in a kernel `n = 4` makes a variable; `n = T.meta_var(4)` names a constant",
        )
    if operator.index(value) < least:
        raise CompileError(f"{what} must be at least {least}, not {value}")
    return operator.index(value)


def at_least(value: Any, what: str, least: int = 1) -> Any:
    """`value`, which is checked only if it is a constant."""
    return constant(value, what, least) if is_static(value) else value


def checked_cta_group(cta_group: Any) -> int:
    if constant(cta_group, "cta_group") not in (1, 2):
        raise CompileError(f"cta_group is 1 or 2, not {cta_group}")
    return int(cta_group)
