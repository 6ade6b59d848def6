"""The names of a kernel.

Each loop body and each arm of a run-time `if` is a scope whose names end with it, where Python has
one scope for the whole function. The two agree unless a name is read after, or on the next trip
round, an inner scope that declared it. Such a read is refused, unless the inner value is the outer
one again, or no thread can reach both places. A closure reads a name where it is called.
"""

from __future__ import annotations

import builtins
import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from warpsmith._core import expr, ir
from warpsmith._core.expr import Expr
from warpsmith._core.support import Span
from warpsmith.builder.builder import current, follows_python
from warpsmith.builder.scalars import current_value
from warpsmith.builder.tile_values import TileValue, TileVariable
from warpsmith.errors import CompileError


class Scope(dict[str, Any]):
    """Also the globals of a nested function. It stays empty, so that every lookup is seen."""

    __slots__ = (
        "_ended",
        "_guard",
        "_indices",
        "_loop",
        "_open",
        "_outside",
        "_parent",
        "_readers",
        "_replaceable",
        "_spans",
        "_values",
        "is_in_func",
        "is_launch",
        "may_change",
    )

    def __init__(
        self,
        parent: Scope | None = None,
        *,
        outside: Callable[[str, bool], Any] = lambda name, is_read: vars(builtins)[name],
        guard: Expr | None = None,
        is_loop: bool = False,
        may_change: Callable[[str], bool] = lambda name: True,
    ) -> None:
        super().__init__(__builtins__=builtins)
        self._parent = parent
        self._outside = outside  # Looks up what no scope declares, if this is the outermost.
        # The function's scopes that are not over, outermost first.
        self._open: list[Scope] = [] if parent is None else parent._open
        self._open.append(self)
        self._indices: set[str] = set()
        self._guard = guard  # The condition of an arm.
        self._loop = expr.next_serial() if is_loop else 0  # Later variables change with each trip.
        self._values: dict[str, Any] = {}
        self._replaceable: set[str] | None = None  # In a T.static loop, the names that it has made.
        self.is_in_func: bool = parent is not None and parent.is_in_func
        self.is_launch = False
        # Whether a block of the function may assign to a name that another has declared.
        self.may_change: Callable[[str], bool] = may_change if parent is None else parent.may_change
        self._spans: dict[str, Span] = {}  # Of each declaration that gives its name a new value.
        # By name: the inner scopes that declared it and are over, and in a loop those that read it.
        self._ended: dict[str, list[Scope]] = {}
        self._readers: dict[str, list[Scope]] = defaultdict(list)

    def __missing__(self, name: str) -> Any:
        here = self._open[-1]
        if here is self or not follows_python():
            return self.look_up(name, True)
        # A closure of this scope is being called from another.
        own = list(self._outwards())
        for scope in here._outwards():
            if scope is self:
                break
            if any(scope is each for each in own):
                return self.look_up(name, True)
            if name in scope._spans and self.peek(name) is not None:
                raise scope._shadows(name, scope._values[name], scope._spans[name], "a closure")
        return here.look_up(name, True)

    def look_up(self, name: str, is_read: bool = False) -> Any:
        """What `name` means in this very scope. Without `is_read`, nobody needs the value yet."""
        scope = self
        while True:
            for ended in scope._ended.get(name, ()) if is_read else ():
                if self.peek(name) is None or not self._excludes(ended):
                    raise ended._leak(name, scope.peek(name) is not None)
            if name in scope._values:
                value = scope._values[name]
                is_tile = is_read and type(value) is TileVariable
                return value.read() if is_tile else current_value(value)
            if scope._loop and is_read:
                scope._readers[name].append(self)
            if scope._parent is None:
                return current_value(scope._outside(name, is_read))
            scope = scope._parent

    def peek(self, name: str) -> Any:
        """What `name` is bound to, or None. This does not count as a read."""
        if name in self._values:
            return self._values[name]
        if self._parent is not None:
            return self._parent.peek(name)
        try:
            return self._outside(name, False)
        except (KeyError, ValueError):
            return None

    def owns(self, name: str) -> bool:
        """Whether this very block declares `name`. A function's body has its parameters."""
        frame = self._parent
        is_parameter = frame is not None and frame._parent is None and name in frame._values
        return name in self._values or is_parameter

    def declare(self, name: str, value: Any, span: Span, is_index: bool = False) -> None:
        builder = current()
        if is_index:
            self._indices.add(name)
        builder.watch.add(value, name, builder.depth)
        if self._replaceable is not None:
            if self.peek(name) is None:
                self._replaceable.add(name)
        elif (
            name != "_"
            and (old := self._values.get(name, value)) is not value
            and not isinstance(old, TileValue | TileVariable)
        ):
            raise CompileError(
                f"{name} is already declared in this block",
                span,
                notes=[f"it was declared on line {self._spans[name].line}"]
                if name in self._spans
                else [],
                help="use another name; only a mutable scalar can be assigned again, with `=`",
            )
        if not _is_same(self.peek(name), value):
            for scope in self._outwards():
                if name in scope._values:
                    break
                if not all(map(self._excludes, scope._readers.get(name, ()))):
                    raise self._shadows(name, value, span, "the next trip")
            self._spans[name] = span
        self._values[name] = value
        self._ended.pop(name, None)

    @contextlib.contextmanager
    def static_loop(self) -> Iterator[None]:
        """Each trip of it may declare its names anew."""
        outer = self._replaceable
        self._replaceable = set() if outer is None else outer
        try:
            yield
        finally:
            self._replaceable = outer

    def is_replaceable(self, name: str) -> bool:
        return self._replaceable is not None and name in self._replaceable

    def overwritten(self, name: str) -> None:
        """Notes a store to the scalar `name`, after which it agrees with Python again."""
        self._ended.pop(name, None)

    def close(self) -> None:
        """Notes that no more statements belong to this scope."""
        self._open.pop()

    def end(self, *inner: Scope) -> None:
        """Notes that these scopes, directly inside this one, are over."""
        for scope in inner:
            for name in scope._spans:
                self._ended.setdefault(name, []).append(scope)
            for name, deeper in scope._ended.items():
                self._ended.setdefault(name, []).extend(deeper)

    def _is_open(self) -> bool:
        return any(self is scope for scope in self._open)

    def _outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope._parent

    def _lasting_guards(self) -> list[Expr]:
        """The conditions under which this scope runs, but for those that a loop can change."""
        scopes = list(self._outwards())
        horizon = min((scope._loop for scope in scopes if scope._loop), default=expr.next_serial())
        guards = (scope._guard for scope in scopes)
        return [guard for guard in guards if guard is not None and _newest(guard) < horizon]

    def _excludes(self, other: Scope) -> bool:
        """Whether no thread runs both scopes, as with the branches of two warp roles."""
        return ir.contradict(self._lasting_guards() + other._lasting_guards())

    def _leak(self, name: str, has_outer: bool) -> CompileError:
        """For a read of `name` after this scope, which declared it."""
        value, span = self._values[name], self._spans[name]
        if has_outer:
            return self._shadows(name, value, span, "later code")
        if any(scope.is_launch and not scope._is_open() for scope in self._outwards()):
            help = "a launch passes its results on in a tensor or a T.workspace"
        elif name in self._indices:
            help = "assign the index to a scalar that is declared before the loop"
        elif declaration := _declaration(name, value):
            help = f"declare it before that block, as in `{declaration}`"
        else:
            help = "make it before that block, and keep what changes in scalars or a local array"
        return CompileError(
            f"{name} is used outside the block that declares it, on line {span.line}", help=help
        )

    def _shadows(self, name: str, value: Any, span: Span, reader: str) -> CompileError:
        if name in self._indices:
            help = "give the loop's index another name"
        elif declaration := _declaration(name, value):
            help = f"use another name, or make the outer one a scalar: `{declaration} = ...`"
        else:
            help = "use another name, or keep what changes in scalars or a local array"
        return CompileError(
            f"this new {name} ends with its block, but the outer {name} is read again, by {reader}",
            span,
            help=help,
        )


def _declaration(name: str, value: Any) -> str:
    """Of a scalar that can hold `value`, or "" if none can."""
    if not isinstance(value, Expr) and not expr.is_literal(value):
        return ""
    dtype = expr.convert(value).dtype
    return "" if dtype in ("handle", "tensormap", "void") else f"{name}: T.{dtype}"


def _newest(value: Expr) -> int:
    """The serial of the last variable made, of those that `value` mentions."""
    return max([value.serial, *map(_newest, value.args)])


def _is_same(outer: Any, inner: Any) -> bool:
    if isinstance(outer, Expr) and isinstance(inner, Expr):
        return current().core.same_value(outer, inner)
    if isinstance(outer, int | float | str):
        return type(outer) is type(inner) and repr(outer) == repr(inner)
    return outer is inner and outer is not None
