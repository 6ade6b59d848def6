from collections.abc import Callable
from typing import Any

from warpsmith._core.ir import Builder
from warpsmith._core.support import Span

REPLACE_POINT: str

class Choice:
    span: Span
    op: str
    scope: str
    variant: str
    detail: str
    warning: str
    declined: list[tuple[str, str]]
    def measure(self) -> tuple[list[tuple[str, int]], int, int]: ...

def emit_call(
    b: Builder, op: str, scope: str, args: list[Any], options: dict[str, Any]
) -> None: ...
def register_variant(
    op: str, name: str, priority: int, plan: Callable[[dict[str, Any]], Any]
) -> None: ...
def unregister_variant(op: str, name: str) -> None: ...
def variants() -> list[tuple[str, str]]: ...
