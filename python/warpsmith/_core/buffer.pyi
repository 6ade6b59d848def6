from collections.abc import Sequence
from typing import Any

from warpsmith._core.expr import Expr

class Range:
    min: Any
    extent: Any

class Region:
    def __init__(self, buffer: Buffer, ranges: Sequence[tuple[Any, Any]]) -> None: ...
    buffer: Buffer
    region: list[Range]

class Buffer:
    def __init__(
        self,
        shape: Any,
        dtype: Any,
        data: Expr | None = None,
        strides: Any = None,
        elem_offset: Any = None,
        scope: str = "global",
        align: int = 0,
        restrict: bool = False,
        name: str = "",
    ) -> None: ...
    name: str
    data: Expr
    dtype: str
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    elem_offset: Any
    def scope(self) -> str: ...
    def __getitem__(self, key: Any) -> Any: ...
    def __setitem__(self, key: Any, value: Any) -> None: ...
    def vload(self, begin: Any, dtype: Any = None) -> Expr: ...
    def vstore(self, begin: Any, value: Any) -> None: ...
    def ptr_to(self, indices: Any) -> Expr: ...
    def elem_offset_of(self, indices: Any, inner: bool = True) -> Expr: ...
    def byte_offset_of(self, indices: Any, inner: bool = True) -> Expr: ...
    def access_ptr(self, access_mask: Any, ptr_type: str = "handle", *, offset: Any = 0) -> Expr: ...
    def with_dtype(self, dtype: Any) -> Buffer: ...
