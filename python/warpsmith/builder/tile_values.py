"""Tiles as values: what `Tx.cta.load` gives, and operators make of that.

A value is a tree of functions over register tiles that nothing writes again. It becomes one
`Tx.map` where it is named, stored or reduced, so the IR has only buffers and primitives.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

import numpy as np

from warpsmith._core import expr
from warpsmith._core.buffer import Buffer, Region
from warpsmith._core.expr import Expr
from warpsmith.builder.builder import current
from warpsmith.builder.copy_options import ranges_of, tile_index
from warpsmith.builder.intrinsics import Intrinsic
from warpsmith.builder.lifting import Elementwise
from warpsmith.builder.register_tiles import Arrangement, Shape
from warpsmith.errors import CompileError

Axes = int | Sequence[int] | None

tile_element = Intrinsic("tile_element")


class Group(Protocol):
    """What a value needs of the primitives at its scope."""

    scope: str

    def call(self, op: str, operands: list[Any], options: Mapping[str, Any]) -> None: ...
    def copy(self, dst: Any, src: Any, **options: Any) -> None: ...
    def reduce(self, tile: Any, op: str, **options: Any) -> Expr: ...
    def store(self, dst: Any, value: Any, **options: Any) -> None: ...


def reduced_dtype(dtype: str, op: str) -> str:
    """A sum has at least 32 bits, and an index exactly that."""
    element = expr.Type(dtype)
    if op.startswith("arg") or dtype == "bool":
        return "int32"
    if op == "sum" and element.bits < 32:
        return "float32" if element.is_float else "int32"
    return dtype


def broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise CompileError(f"tiles of shapes {listed} do not broadcast") from None


def _operator(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., TileValue]:
    return lambda *operands: TileValue.apply(function, operands[:: -1 if is_reflected else 1])


def _both_ways(function: Callable[..., Any]) -> tuple[Callable[..., TileValue], ...]:
    return _operator(function), _operator(function, is_reflected=True)


def _reduction(op: str) -> Callable[..., Any]:
    def method(self: TileValue, axis: Axes = None, keepdims: bool = False, **options: Any) -> Any:
        axes = self._axes(range(len(self.shape)) if axis is None else axis)
        if len(axes) == len(self.shape):
            return self._reduce_all(op, keepdims, options)
        source = self.defined().astype(reduced_dtype(self.dtype, op)).held()
        arrangement = source.arrangement.reduced(axes, keepdims)
        result = Held.new(self.group, arrangement, source.dtype, self.like_a_total())
        self.group.call(op, [result.tile, source.tile, axes, False], options)
        return result

    method.__doc__ = f"The {op} over `axis`, as a tile; without any axes left, as a number."
    return method


class TileValue(Elementwise):
    """A tile in a group's registers that never changes. Operators and `T`'s functions work on each
    element, and shapes broadcast as in NumPy."""

    __slots__ = ("_function", "_operands", "_sample", "arrangement", "group", "reads_registers")
    __array_ufunc__ = None  # So that NumPy's scalars leave an operator to the tile.

    def __init__(
        self,
        group: Group,
        arrangement: Arrangement,
        function: Callable[..., Any],
        operands: Sequence[Any] = (),
    ) -> None:
        self.group = group
        self.arrangement = arrangement
        self._function = function
        self._operands = operands
        self.reads_registers: bool = any(
            isinstance(x, TileValue) and x.reads_registers for x in operands
        )
        # Trying it out gives the dtype, and refuses a bad operation at its own line.
        sample = function(*(x._sample if isinstance(x, TileValue) else x for x in operands))
        self._sample: Expr = expr.convert(sample)
        if self._sample.has_side_effect or self._sample.type.lanes > 1:
            raise CompileError(
                "a function of a tile's elements gives one number, and has no effect",
                help='for atomics, use Tx.cta.store(..., reduce="add")',
            )

    @property
    def shape(self) -> Shape:
        """Its extents."""
        return self.arrangement.shape

    @property
    def dtype(self) -> str:
        """The name of its elements' dtype."""
        return self._sample.dtype

    @staticmethod
    def apply(function: Callable[..., Any], operands: Sequence[Any]) -> TileValue:
        tiles = [x for x in operands if isinstance(x, TileValue)]
        if len(scopes := {tile.group.scope for tile in tiles}) > 1:
            raise CompileError(f"cannot combine tiles of a {' and a '.join(sorted(scopes))}")
        shape = broadcast(*(tile.shape for tile in tiles))
        tiles.sort(key=lambda tile: not tile.reads_registers)  # The others suit any layout.
        alike = (tile.arrangement for tile in tiles if tile.shape == shape)
        arrangement = next(alike, None) or Arrangement.of_group(tiles[0].group.scope, shape)
        return TileValue(tiles[0].group, arrangement, function, [*map(as_operand, operands)])

    def astype(self, dtype: Any) -> TileValue:
        """Its elements in another dtype."""
        return self.apply(expr.cast, [self, dtype])

    def defined(self, dtype: str = "float32") -> TileValue:
        """Itself, unless the language refuses its elements as `dtype`. A float needs every bit."""
        expr.cast(self._sample, dtype)
        return self

    def like_a_total(self) -> Expr | None:
        """What a sum or an extreme of it inherits: whether it is a float32 made of literals."""
        return self._sample if self.dtype == "float32" else None

    def index(self, axis: int = -1) -> TileValue:
        """Each element's coordinate along `axis`, as int32. The other extents are 1."""
        return coordinate(self.group, self.arrangement, self._axes(axis)[0])

    sum = _reduction("sum")
    max = _reduction("max")
    min = _reduction("min")

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Any:
        """The sum over `axis`, divided by the number of its terms. The tile holds floats."""
        if not expr.Type(self.dtype).is_float:
            raise CompileError(
                f"the mean of {self!r} needs a float dtype", help='call .astype("float32") first'
            )
        axes = self._axes(range(len(self.shape)) if axis is None else axis)
        return self.sum(axes, keepdims) / math.prod(self.shape[each] for each in axes)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Any:
        """Where the max is along `axis`, or in row-major order. The lowest index wins a tie."""
        return self._index_of("max", axis, keepdims)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Any:
        """Where the min is along `axis`, or in row-major order. The lowest index wins a tie."""
        return self._index_of("min", axis, keepdims)

    def cumsum(self, axis: int = -1, **options: Any) -> TileValue:
        """The running sums along `axis`, in at least 32 bits."""
        source, axis = self.defined().held(), self._axes(axis)[0]
        dtype = reduced_dtype(self.dtype, "sum")
        result = Held.new(self.group, self.arrangement, dtype, self.like_a_total())
        self.group.call("cumsum", [result.tile, source.tile, axis], options)
        return result

    def held(self) -> Held:
        """The same, computed here into registers of its own."""
        result = Held.new(self.group, self.arrangement, self.dtype, self._sample)
        self.write_to(result.tile)
        return result

    def write_to(self, dst: Buffer | Region) -> None:
        """Computes it into `dst`, whose shape it broadcasts to."""
        extents = [extent for _, extent in ranges_of(dst)]
        last = zip(extents[::-1], dst.shape[::-1], strict=False)
        if not all(isinstance(a, int) and a == b for a, b in last):
            # An index has left an extent of 1 among them, which would misalign the operands.
            whole = spread_over(self, Arrangement.of_group(self.group.scope, dst.shape))
            return self.group.call("cast", [dst, whole.held().tile], {})
        tiles: list[Buffer | Region] = []
        element = self._element(range(len(extents)), tiles, {})
        self.group.call("map", [dst, element, *tiles], {})

    def _element(self, dims: Sequence[int], tiles: list[Any], known: dict[int, Any]) -> Any:
        """The function of a `Tx.map`, whose operands it adds to `tiles`. The last of `dims` are the
        dimensions of the map's destination that its own stand for."""
        for x in self._operands:
            if isinstance(x, TileValue) and id(x) not in known:
                known[id(x)] = x._element(dims, tiles, known)
        return self._function(*(known.get(id(x), x) for x in self._operands))

    def _axes(self, axis: int | Sequence[int]) -> list[int]:
        rank = len(self.shape)
        given = [*map(operator.index, axis if isinstance(axis, Sequence) else [axis])]
        axes = [each % rank for each in given if -rank <= each < rank]
        if not given or len(set(axes)) != len(given):
            raise CompileError(f"{self!r} has no axis {axis}")
        return axes

    def _reduce_all(self, op: str, keepdims: bool, options: Mapping[str, Any]) -> Any:
        number = self.group.reduce(self, op, **options)
        return full(self.group, (1,) * len(self.shape), number, None) if keepdims else number

    def _index_of(self, op: str, axis: int | None, keepdims: bool) -> Any:
        source = self.held()
        if axis is None or len(self._axes(axis)) == len(self.shape):
            return source._reduce_all(f"arg{op}", keepdims, {})
        best = getattr(source, op)(axis, keepdims=True)
        is_best = (source == best) | (best != best)  # It is a NaN only if all are.
        places = self.apply(expr.Select, [is_best, source.index(axis), 2**31 - 1])
        return places.min(axis, keepdims)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
    __eq__: Any = _operator(operator.eq)
    __ne__: Any = _operator(operator.ne)
    __neg__ = _operator(operator.neg)
    __pos__ = _operator(operator.pos)
    __abs__ = _operator(operator.abs)
    __invert__ = _operator(operator.invert)

    def __divmod__(self, other: Any) -> tuple[TileValue, TileValue]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[TileValue, TileValue]:
        return other // self, other % self

    def __matmul__(self, other: Any) -> NoReturn:
        raise CompileError(
            "tile values have no @",
            help="use Tx.gemm, or for small tiles (a[:, :, None] * b[None, :, :]).sum(1)",
        )

    __rmatmul__ = __matmul__

    if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

        def __getattr__(self, name: str) -> NoReturn:
            cause = f"a tile value has no .{name}"
            if name in ("T", "transpose", "permute", "reshape", "view"):
                cause += "; load it from, or store it to, a view such as B.permute(1, 0)"
            raise AttributeError(cause, name=name, obj=self)

    def __bool__(self) -> NoReturn:
        raise CompileError(
            f"{self!r} is neither true nor false",
            help="use T.Select, T.min, T.max, & or | on its elements, or reduce it to a number",
        )

    def __getitem__(self, key: Any) -> TileValue:
        items = key if isinstance(key, tuple) else (key,)
        taken = [item for item in items if item is not None]
        if len(taken) > len(self.shape) or not all(isinstance(item, slice) for item in taken):
            raise CompileError(
                f"{self!r} takes a slice for each dimension, and None for a new one",
                help="for one element as a number, reduce its slice, as in x[i : i + 1].max()",
            )
        added = [axis for axis, item in enumerate(items) if item is None]
        if any(item.step is not None for item in taken):
            raise CompileError("a slice of a tile cannot have a step")
        is_all = all(item.start is item.stop is None for item in taken)
        if is_all and not self.reads_registers:
            return Expanded(self, added)
        source = self.held()
        if not is_all:
            part = source.tile[tuple(map(_from_start, taken, self.shape))]
            arrangement = Arrangement.of_group(self.group.scope, part.shape)
            source = Held.new(self.group, arrangement, self.dtype)
            self.group.call("cast", [source.tile, part], {})
        arrangement = functools.reduce(Arrangement.expanded, added, source.arrangement)
        return Held(self.group, arrangement, arrangement.view(source.tile), self._sample)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise CompileError(
            "a tile value never changes",
            help="make a new one with T.Select, or write to a tile from Tx.cta.alloc",
        )

    def __iter__(self) -> NoReturn:
        raise CompileError(f"{self!r} is spread over threads, so Python cannot iterate over it")

    def __repr__(self) -> str:
        return f"<{self.dtype} tile of shape {self.shape}>"


class Held(TileValue):
    """A value that is in registers. As a scalar's name does, it answers to the rules for signs and
    literals as the expression that it was computed from, which is `like`."""

    __slots__ = ("_like", "tile")

    def __init__(
        self, group: Group, arrangement: Arrangement, tile: Any, like: Expr | None = None
    ) -> None:
        self.tile, self._like = tile, like
        super().__init__(group, arrangement, functools.partial(expr.convert, self.element(0)))
        self.reads_registers = True

    @staticmethod
    def new(group: Group, arrangement: Arrangement, dtype: str, like: Expr | None = None) -> Held:
        """One that is yet to be written."""
        return Held(group, arrangement, arrangement.alloc(dtype), like)

    def element(self, position: int) -> Expr:
        """Its element, as the operand of a `Tx.map` at `position`."""
        element = tile_element(position, self.tile.dtype)
        return element if self._like is None else expr.stand_in(element, self._like)

    def astype(self, dtype: Any) -> TileValue:
        if expr.Type(dtype).dtype != self.dtype:
            return super().astype(dtype)
        return Held(self.group, self.arrangement, self.tile)

    def held(self) -> Held:
        return self

    def _element(self, dims: Sequence[int], tiles: list[Any], known: dict[int, Any]) -> Expr:
        tiles.append(self.tile)
        return self.element(len(tiles) - 1)


class Coordinate(TileValue):
    """A value that needs no registers. It counts its dimension from the last, as broadcasts do."""

    __slots__ = ("_from_last",)

    def __init__(self, group: Group, arrangement: Arrangement, axis: int) -> None:
        super().__init__(group, arrangement, functools.partial(tile_index, axis))
        self._from_last = len(self.shape) - axis

    def _element(self, dims: Sequence[int], tiles: list[Any], known: dict[int, Any]) -> Expr:
        is_long = self.shape[-self._from_last] > 1
        return tile_index(dims[-self._from_last]) if is_long else expr.cast(0, "int32")


class Expanded(TileValue):
    """A value that reads no registers, with new extents of 1. It suits any layout, as before."""

    __slots__ = ("_added",)

    def __init__(self, value: TileValue, added: Sequence[int]) -> None:
        shape = functools.reduce(Arrangement.expanded, added, value.arrangement).shape
        arrangement = Arrangement.of_group(value.group.scope, shape)
        super().__init__(value.group, arrangement, expr.convert, [value])
        self._added = added

    def _element(self, dims: Sequence[int], tiles: list[Any], known: dict[int, Any]) -> Any:
        own = enumerate(dims[-len(self.shape) :])
        return super()._element([dim for axis, dim in own if axis not in self._added], tiles, {})


def coordinate(group: Group, arrangement: Arrangement, axis: int) -> Coordinate:
    others = [each for each in range(len(arrangement.shape)) if each != axis]
    return Coordinate(group, arrangement.reduced(others, keepdims=True), axis)


def spread_over(value: TileValue, arrangement: Arrangement) -> TileValue:
    """`value`, broadcast to the shape of `arrangement`."""
    if value.shape == arrangement.shape:
        return value
    return TileValue(value.group, arrangement, lambda x: x, [value])


def full(group: Group, shape: Any, value: Any, dtype: Any) -> TileValue:
    arrangement = Arrangement.of_group(group.scope, shape)
    number = expr.convert(value) if dtype is None else expr.cast(value, dtype)
    if dtype is None and isinstance(value, float):
        number = expr.stand_in(number, value)  # It keeps its digits for a float64.
    return TileValue(group, arrangement, expr.convert, [as_operand(number)])


def _from_start(part: slice, extent: int) -> slice:
    """As in Python, a negative constant counts from the end."""
    ends = part.start, part.stop
    return slice(*(n + extent if isinstance(n, int | np.integer) and n < 0 else n for n in ends))


def as_operand(value: Any) -> Any:
    """A number is evaluated once, here."""
    if isinstance(value, Buffer | Region):
        raise CompileError(
            f"{value!r} is storage, and not a tile value", help="read it with Tx.cta.load"
        )
    is_computed = isinstance(value, Expr) and not value.is_constant and not value.is_var
    return current().let(value) if is_computed else value


class TileVariable:
    """What a kernel's name stands for, if a loop or a branch assigns a tile to it again."""

    def __init__(self, value: TileValue) -> None:
        self.storage = TileValue.held(value)
        if value.dtype == "float32":  # If it is made of literals, any trip may round it.
            self._takes_after(value._sample * 0.1)

    def read(self) -> Held:
        """A copy, which later assignments leave as it is. The CUDA compiler removes it."""
        return TileValue.held(self.storage)

    def write(self, value: TileValue, name: str) -> None:
        old = self.storage
        if (value.shape, value.dtype, value.group.scope) != (old.shape, old.dtype, old.group.scope):
            raise CompileError(
                f"{name} holds a {old.group.scope}'s {old!r}, so this block cannot give it a "
                f"{value.group.scope}'s {value!r}",
                help="convert one of them with .astype, or use another name",
            )
        value.defined().write_to(old.tile)
        if value.dtype == "float32":
            self._takes_after(expr.Select(tile_element(0, "bool"), old._sample, value._sample))

    def _takes_after(self, like: Expr) -> None:
        self.storage = Held(self.storage.group, self.storage.arrangement, self.storage.tile, like)


def named_tile(value: TileValue, may_change: bool) -> TileValue | TileVariable:
    """What a name in a kernel stands for. It is computed here, unless it is made only of
    coordinates and numbers, which suit the layout of whatever they meet."""
    if may_change:
        return TileVariable(value)
    return value.held() if value.reads_registers else value
