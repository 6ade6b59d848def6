"""`Tx`: the tile primitives. docs/tile-primitives.md describes them and their options."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from warpsmith._core import expr, tile
from warpsmith._core.buffer import Buffer, Region
from warpsmith._core.expr import Expr
from warpsmith.builder import copy_options, tile_access, tile_values
from warpsmith.builder.buffers import alloc_local
from warpsmith.builder.builder import as_condition, current
from warpsmith.builder.register_tiles import Arrangement, PaddedTile
from warpsmith.builder.tile_values import TileValue, reduced_dtype, tile_element
from warpsmith.errors import CompileError

Tile: TypeAlias = Buffer | Region
Value: TypeAlias = Expr | int | float
# A function gives each element's value from its coordinate in `dst`, as `lambda i, j: j <= i`.
Operand: TypeAlias = Tile | TileValue | Value | Callable[..., Value]

_REDUCTIONS = "sum", "max", "min", "argmax", "argmin"


def _dtype_of(operand: object) -> str:
    typed = operand.buffer if isinstance(operand, Region) else operand
    return str(typed.dtype) if isinstance(typed, Buffer | Expr | TileValue) else ""


def _check_fits(constant: object, dtype: str) -> None:
    """A narrow integer wraps, which would make a maximum's -inf a 0. Either sign's bits will do."""
    if dtype not in ("int8", "int16", "uint8", "uint16") or not isinstance(constant, int | float):
        return
    count = 1 << expr.Type(dtype).bits
    if current().follows_python and not -count // 2 <= constant < count:
        raise CompileError(
            f"{constant} does not fit a tile of {dtype}",
            help="T.min_value(dtype) and T.max_value(dtype) are the extremes of any dtype",
        )


def _with_all_digits(op: str, operands: list[Any]) -> list[Any]:
    """A Python float would be a float32, which is too short beside a float64 or for an integer."""
    if op == "map":
        return [*_with_all_digits("fill", operands[:2]), *operands[2:]]
    result, *sources = map(_dtype_of, operands)
    assigns = op in ("fill", "memset", "select")
    for source in operands[1:] if assigns else ():
        _check_fits(source, result)
    is_double = result == "float64" if assigns else "float64" in sources
    widens_literals = is_double or result == "float64" or (assigns and "int" in result)

    def widens(x: object) -> bool:
        if isinstance(x, Expr):  # It may be made of literals.
            return is_double and x.dtype == "float32"
        return widens_literals and isinstance(x, float)

    return [expr.cast(x, "float64") if widens(x) else x for x in operands]


def _readable(operand: Any, dtype: str = "float32") -> Any:
    """A value's registers, which the language must let a primitive read as `dtype`."""
    if not isinstance(operand, TileValue):
        return operand
    widens = (operand.dtype, dtype) == ("float32", "float64")  # It may be made of literals.
    return (operand.astype(dtype) if widens else operand.defined(dtype)).held().tile


def _read_as(op: str, operands: list[Any]) -> str:
    """The dtype to which a primitive converts its values, or a float if it may need every bit."""
    if op in ("cast", "fill", "memset", "select"):
        return _dtype_of(operands[0])
    return "float64" if "float64" in map(_dtype_of, operands[1:]) else "float32"


def _check_other(other: object, dtype: str) -> None:
    """An integer tile must be able to hold what stands for its masked elements."""
    if expr.Type(dtype).is_float or not current().follows_python:
        return
    held = _integers_of(dtype)
    if expr.is_literal(other) or (isinstance(other, Expr) and other.is_constant):
        number: Any = other.value if isinstance(other, Expr) else other
        fits, given = held[0] <= number <= held[-1] and number == int(number), number
    elif given := _dtype_of(other):
        own = _integers_of(given)
        fits = not expr.Type(given).is_float and own[0] in held and own[-1] in held
    else:
        return
    if not fits:
        raise CompileError(
            f"other= is {given}, which a tile of {dtype} cannot hold",
            help=f"cast it with T.{dtype}(...) if that is meant; T.min_value(dtype) and "
            "T.max_value(dtype) are the extremes of any dtype",
        )


def _integers_of(dtype: str) -> range:
    count = 2 if dtype == "bool" else 1 << expr.Type(dtype).bits
    return range(-count // 2, count // 2) if dtype.startswith("int") else range(count)


def _rank(op: str, tile: object) -> int:
    if isinstance(tile, TileValue):
        raise CompileError(
            f"Tx.{op} writes to a buffer or a region, and a tile value never changes",
            help="use operators to make a new value, or write to a tile from Tx.cta.alloc",
        )
    if not isinstance(tile, Buffer | Region):
        verb, to = ("reads", "") if op in ("reduce", "print", "load") else ("writes", "to ")
        raise TypeError(
            f"Tx.{op} {verb} {to}a buffer or a region, not {to}{tile!r}; "
            "slice one element as A[i : i + 1], and use T.* on scalars"
        )
    return len((tile.buffer if isinstance(tile, Region) else tile).shape)


def _binary(op: str, meaning: str) -> Callable[..., None]:
    def call(self: Group, dst: Tile, src1: Operand, src2: Operand, **options: Any) -> None:
        self.call(op, [dst, src1, src2], options)

    call.__doc__ = f"`dst = {meaning}`, elementwise."
    return call


def _unary(op: str) -> Callable[..., None]:
    def call(
        self: Group,
        dst: Tile,
        src: Operand | None = None,
        bias: Operand | None = None,
        scale: Operand | None = None,
        **options: Any,
    ) -> None:
        self.call(op, [dst, src, bias, scale], options)

    call.__doc__ = f"`dst = {op}(src * scale + bias)`, elementwise; in place without `src`."
    return call


def _reduction(op: str) -> Callable[..., None]:
    def call(
        self: Group, dst: Tile, src: Tile, axes: Any = -1, accum: bool = False, **options: Any
    ) -> None:
        self.call(op, [dst, src, axes, accum], options)

    call.__doc__ = f"The {op} of `src` over `axes`; with `accum`, of the old `dst` too."
    return call


class Group:
    """The primitives, as one group of threads runs them together."""

    _takes_workspace = False

    def __init__(self, scope: str) -> None:
        self.scope = scope

    if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

        def __getattr__(self, name: str) -> None:
            cause = f"Tx has no primitive {name}; for a function of your own, use Tx.map"
            raise AttributeError(cause, name=name, obj=self)

    def call(self, op: str, operands: list[Any], options: Mapping[str, Any]) -> None:
        """Emits the primitive `op`."""
        rank = _rank(op, operands[0] if operands else None)
        if "workspace" in options and not self._takes_workspace:
            raise CompileError(
                f"Tx.{op} has no option workspace=",
                help="built-in variants need none; give a variant of your own each buffer as an "
                "option, which it finds in call.config",
            )
        operands = [
            x(*map(copy_options.tile_index, range(rank))) if inspect.isfunction(x) else x
            for x in operands
        ]
        if any(isinstance(x, TileValue) for x in operands):
            operands = [_readable(x, _read_as(op, operands)) for x in operands]
        operands = _with_all_digits(op, operands)
        given = {
            key: [*x.items()] if isinstance(x, Mapping) else x
            for key, x in options.items()
            if x is not None
        }
        tile.emit_call(current().here(), op, self.scope, operands, given)

    def alloc(self, shape: Any, dtype: Any = "float32") -> Buffer | PaddedTile:
        """An uninitialised tile in the group's registers, laid out for coalesced vector access.

        Tiles of one shape and scope combine, whatever their dtypes.
        """
        return Arrangement.of_group(self.scope, shape).alloc(dtype)

    def load(self, src: Tile, **options: Any) -> TileValue:
        """What `src` holds now, as a tile value. A dimension that was given one index is dropped.

        The options are those of `copy`, and `other=` is 0 unless it is given.
        """
        _rank("load", src)
        return tile_access.load(self, src, options)

    def store(self, dst: Tile, value: TileValue | Value, **options: Any) -> None:
        """Writes a tile value or a number to `dst`, converted and broadcast to fit.

        The options are those of `copy`. `B[a:b] = value` is a store that stops at the edge of `B`.
        """
        _rank("store", dst)
        if isinstance(value, Buffer | Region):
            value = self.load(value)
        if not isinstance(value, TileValue):
            _check_fits(value, _dtype_of(dst))
            value = self.full(dst.shape, value, _dtype_of(dst))
        tile_access.store(self, dst, value, options)

    def full(self, shape: Any, value: Value, dtype: Any = None) -> TileValue:
        """The tile value whose elements are all `value`, in `dtype` or else in its own."""
        return tile_values.full(self, shape, value, dtype)

    def arange(self, count: int) -> TileValue:
        """The tile value of the int32 from 0 to `count - 1`."""
        return tile_values.coordinate(self, Arrangement.of_group(self.scope, (count,)), 0)

    def _copy(self, op: str, dst: Tile, src: Tile | TileValue, options: dict[str, Any]) -> None:
        source = _readable(src, _dtype_of(dst) or "float32")
        if isinstance(other := options.get("other"), TileValue):
            other.defined(_dtype_of(dst) or "float32")
        options = tile_access.copying(self, dst, source, options) if options else options
        if options.get("other") is not None:
            _rank(op, dst)
            _check_other(options["other"], _dtype_of(dst))
            _, options["other"] = _with_all_digits("fill", [dst, options["other"]])
        self.call(op, [dst, source], options)

    def copy(self, dst: Tile, src: Tile | TileValue, **options: Any) -> None:
        """Copies `src` to `dst`, and does not synchronise.

        `mask=` is a function of the coordinate, a tile, or "bounds"; where it is false, `dst` gets
        `other=` or is left alone. `src_rows=` gathers rows and `dst_rows=` scatters them. `reduce=`
        is "add", "min" or "max", and combines atomically.
        """
        self._copy("copy", dst, src, options)

    def copy_async(self, dst: Tile, src: Tile, **options: Any) -> None:
        """Starts a copy, which the caller then waits for.

        From global to shared memory it takes `mask=`, `other=0` and `src_rows=`, as `copy` does.
        """
        self._copy("copy_async", dst, src, options)

    def gemm_async(
        self,
        C: Tile,
        A: Tile,
        B: Tile,
        SFA: Tile | None = None,
        SFB: Tile | None = None,
        transA: bool = False,
        transB: bool = False,
        accum: Value = False,
        **options: Any,
    ) -> None:
        """Starts `C = A @ B.T`, plus C if `accum`. A is (M, K) and B is (N, K)."""
        self.call("gemm_async", [C, A, B, SFA, SFB, transA, transB, accum], options)

    def gemm(
        self,
        D: Tile,
        A: Tile,
        B: Tile,
        C: Tile,
        transpose_A: bool = False,
        transpose_B: bool = False,
        alpha: Value = 1.0,
        beta: Value = 0.0,
        **options: Any,
    ) -> None:
        """`D = alpha * A @ B + beta * C`, in registers. A is (M, K) and B is (K, N)."""
        self.call("gemm", [D, A, B, C, transpose_A, transpose_B, alpha, beta], options)

    def cast(self, dst: Tile, src: Tile | TileValue, **options: Any) -> None:
        """Converts each element to the dtype of `dst`."""
        self.call("cast", [dst, src], options)

    def map(
        self, dst: Tile, f: Callable[..., Value] | Value, *operands: Operand, **options: Any
    ) -> None:
        """`dst = f(*operands)`, elementwise. `f` computes a value, and changes nothing."""
        coordinate = [copy_options.tile_index(dim) for dim in range(_rank("map", dst))]
        if not callable(f):  # It has been applied to T.tile_element, as in a printed kernel.
            self.call("map", [dst, f, *operands], options)
            return
        passed: list[Any] = []
        elements: list[Value] = []
        for operand in operands:
            if isinstance(operand, TileValue):
                held = operand.held()
                elements.append(held.element(len(passed)))
                passed.append(held.tile)
            elif isinstance(operand, Buffer | Region | Expr):
                elements.append(tile_element(len(passed), _dtype_of(operand)))
                passed.append(operand)
            else:
                elements.append(operand(*coordinate) if callable(operand) else operand)
        value = f(*elements)
        if not isinstance(value, Expr) and not expr.is_literal(value):
            raise CompileError(f"the function of Tx.map gives one number, not {value!r}")
        self.call("map", [dst, value, *passed], options)

    add = _binary("add", "src1 + src2")
    sub = _binary("sub", "src1 - src2")
    mul = _binary("mul", "src1 * src2")
    fdiv = _binary("fdiv", "src1 / src2")
    maximum = _binary("maximum", "max(src1, src2)")
    minimum = _binary("minimum", "min(src1, src2)")

    def fma(self, dst: Tile, src: Operand, scale: Operand, bias: Operand, **options: Any) -> None:
        """`dst = src * scale + bias`, rounded once."""
        self.call("fma", [dst, src, scale, bias], options)

    def select(
        self, dst: Tile, true_value: Operand, false_value: Operand, pred: Operand, **options: Any
    ) -> None:
        """`dst = true_value if pred else false_value`, elementwise."""
        self.call("select", [dst, true_value, false_value, pred], options)

    sqrt = _unary("sqrt")
    exp = _unary("exp")
    exp2 = _unary("exp2")
    log2 = _unary("log2")

    def reciprocal(self, dst: Tile, src: Operand | None = None, **options: Any) -> None:
        """`dst = 1 / src`; in place without `src`."""
        self.call("reciprocal", [dst, src], options)

    def silu(self, dst: Tile, src: Operand, **options: Any) -> None:
        """`dst = src / (1 + exp(-src))`."""
        self.call("silu", [dst, src], options)

    def zero(self, dst: Tile, **options: Any) -> None:
        """Sets every element to 0."""
        self.call("zero", [dst], options)

    def fill(self, dst: Tile, value: Operand, **options: Any) -> None:
        """Sets every element to `value`."""
        self.call("fill", [dst, value], options)

    def memset(self, dst: Tile, value: Operand, **options: Any) -> None:
        """Sets every element to `value`, as `fill` does."""
        self.call("memset", [dst, value], options)

    sum = _reduction("sum")
    max = _reduction("max")
    min = _reduction("min")

    def reduce(self, tile: Tile | TileValue, op: str, **options: Any) -> Expr:
        """The whole tile's "sum", "max", "min", "argmax" or "argmin", in every thread.

        An index is in row-major order, and the lowest wins a tie.
        """
        source = _readable(tile)
        _rank("reduce", source)
        if op not in _REDUCTIONS:
            raise CompileError(f"Tx.reduce takes {', '.join(map(repr, _REDUCTIONS))}, not {op!r}")
        result = alloc_local((1,), reduced_dtype(_dtype_of(source), op))
        self.reduce_into(result, source, op, **options)
        like = tile.like_a_total() if isinstance(tile, TileValue) and "arg" not in op else None
        return current().let(result[0] if like is None else expr.stand_in(result[0], like), op)

    def reduce_into(self, dst: Tile, src: Tile, op: str, **options: Any) -> None:
        """What `reduce` prints as: its result goes to `dst`, a local buffer of one element."""
        self.call("reduce_into", [dst, src, op], options)

    def cumsum(self, dst: Tile, src: Tile, axis: int = -1, **options: Any) -> None:
        """Each element becomes the sum of `src` along `axis`, up to and with its own place."""
        self.call("cumsum", [dst, src, axis], options)

    def print(self, tile: Tile | TileValue, **options: Any) -> None:
        """Prints the tile in row-major order, a row to a line."""
        self.call("print", [_readable(tile)], options)

    def permute_layout(self, dst: Tile, src: Tile, **options: Any) -> None:
        """Copies between two layouts, which may share their storage."""
        self.call("permute_layout", [dst, src], options)


class Primitives(Group):
    """Each thread that reaches `Tx.op` does it alone. The threads of a group do `Tx.warp.op`,
    `Tx.wg.op` or `Tx.cta.op` together.

    Each takes `dispatch=` to name a variant, and that variant's options as further keywords.
    """

    def __init__(self, group: type[Group] = Group) -> None:
        super().__init__("thread")
        self.thread = group("thread")
        self.warp = group("warp")
        self.wg = self.warpgroup = group("warpgroup")
        self.cta = group("cta")
        self.cluster = group("cluster")


Tx = Primitives()


def assign(buffer: Buffer, key: Any, value: Any) -> None:
    """What the core calls for `buffer[key] = value`, where a group stores it."""
    tile_access.assign(buffer, key, value, lambda scope: getattr(Tx, scope))


def filter(id: Expr, pred: Value) -> Expr:
    """The condition `pred`, which the author says holds for one value of the scope id `id`."""
    if not isinstance(id, Expr):
        raise CompileError(f"T.filter takes a scope id, not {id!r}")
    return as_condition(pred)
