"""Builds a kernel one statement at a time. The parser does; so may plain Python."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Literal, TypeVar

from warpsmith import nvrtc
from warpsmith._core import expr, ir
from warpsmith._core.buffer import Buffer, Region
from warpsmith._core.expr import Expr
from warpsmith._core.ptx import Call
from warpsmith._core.support import Span
from warpsmith.builder.function import PrimFunc
from warpsmith.builder.loops import Iteration, ThreadBinding
from warpsmith.builder.scalars import Scalar
from warpsmith.builder.state import Watch
from warpsmith.builder.traced_blocks import TracedBlock
from warpsmith.errors import CompileError, raised

# In TIRx an expression is computed again at each use, and dtypes follow promotion alone.
Dialect = Literal["python", "tirx"]
_Built = TypeVar("_Built", Expr, Call)
_current: contextvars.ContextVar[Builder] = contextvars.ContextVar("builder")
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_LANGUAGE = "builder", "parser", "core_language.py", "lang", "script", "compat", "errors.py"
_LIBRARY = tuple(os.path.join(_PACKAGE, part) for part in _LANGUAGE)


def is_library(file: str) -> bool:
    """Whether code in `file` is part of the language, so that users' lines stand for it."""
    return file.startswith(_LIBRARY) or file == contextlib.__file__


class Builder:
    """Traces plain Python: while it is entered, stores, instructions and `Tx` calls are emitted.

    >>> with Builder("fill") as b:
    ...     out = b.param("out", T.Buffer((32,), "int32"))
    ...     T.device_entry()
    ...     tx = T.thread_id([32])
    ...     with b.if_(tx < 16):
    ...         out[tx] = tx
    >>> kernel = b.finish()
    """

    def __init__(
        self, name: str = "main", span: Span | None = None, dialect: Dialect = "python"
    ) -> None:
        self.follows_python = dialect == "python"
        self.core = ir.Builder(name, span or _caller(), self.follows_python)
        self.parsing = 0  # While a parser runs, it sets the spans.
        self.statement_began = 0  # The serial at which the parser began its statement.
        self.depth = 0  # The run-time blocks that are open.
        self.watch = Watch()
        self.ran_python = False  # Whether a user's function has run since the last `check_state`.
        self.refusals: list[CompileError] = []  # Those made since the last `check_refusals`.
        self.static_blocks = 0  # The open `with T.static()` blocks.
        self.static_blocks_ever = 0
        self.attrs: dict[str, Any] = {}
        self.sizes: dict[str, Expr] = {}
        self.has_launch = False
        self.id_counts: dict[str, int] = {}  # Constant sizes of this launch, as of "thread_id".
        self.run_lengths: dict[tuple[str, int], int] = {}  # Of register tiles, by scope and row.
        self.kernel_depth: int | None = None  # The `depth` at which the open kernel began.
        self.in_launch = False  # Whether a `with T.launch()` block is open.
        self._unemitted: dict[int, tuple[Call, Span]] = {}
        self._emitted_at_call: dict[int, tuple[Call | Expr, int]] = {}  # With the time of each.
        self._unentered: dict[object, tuple[str, Span]] = {}  # Calls that head no block yet.
        self._open_loops = self._open_axes = 0
        self._endings: list[tuple[str, int]] = []  # Of `ending_with`, with the loops then open.
        self._launches: list[Span] = []  # where TIRx would start a kernel; twice if in a loop

    def __enter__(self) -> Builder:
        self._tokens = _current.set(self), raised.set(self.refusals)
        self.core.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.core.stop()
        _current.reset(self._tokens[0])
        raised.reset(self._tokens[1])

    def here(self) -> ir.Builder:
        """The core builder, set to give the next statements the user's current line."""
        if not self.parsing:
            self.core.span = _caller()
        return self.core

    def param(self, name: str, annotation: Any) -> Any:
        """Adds a parameter: `annotation` is what a signature would say, such as `T.int32`."""
        if hasattr(annotation, "match"):
            return annotation.match(self.here().param(name, expr.var(name, "handle")), name)
        # A quoted extent of this name, in a tensor before or after it, is this parameter.
        var = expr.var(name, annotation)
        if self.sizes.setdefault(name, var).type != var.type:
            raise CompileError(
                f'{name} is {var.type}, but the extent "{name}" of an earlier tensor is int32',
                help="put this parameter before the tensor",
            )
        return self.here().param(name, self.sizes[name])

    def size(self, name: str) -> Expr:
        """The int32 symbolic size that a quoted extent names."""
        if name not in self.sizes:
            self.sizes[name] = expr.var(name, "int32")
        return self.sizes[name]

    def name_size(self, name: str, var: Expr) -> Expr:
        """Names the result of `T.int32()`; a quoted extent of that name is the same size."""
        var.name = name
        return self.sizes.setdefault(name, var)

    def let(self, value: Any, name: str = "") -> Expr:
        """Evaluates `value` here, once."""
        return self.here().let(name, value)

    def scalar(self, dtype: Any, name: str = "", scope: str = "local") -> Scalar:
        """A new, uninitialised mutable variable."""
        return self.as_scalar(self.here().scalar(name, dtype, scope))

    def variable(self, value: Any) -> Scalar:
        """A new scalar that holds `value`, and has its dtype."""
        return self.as_scalar(self.here().variable(value, None))

    def as_scalar(self, element: Expr) -> Scalar:
        return Scalar(element, store if self.follows_python else None)

    def store(self, target: Expr, value: Any) -> None:
        """Assigns to a scalar or a buffer element, casting `value`."""
        is_float = value.type.is_float if isinstance(value, Expr) else isinstance(value, float)
        self.here().store(target, value)
        if is_float and not target.type.is_float:
            span = self.here().span
            message = f"storing a float to {target.dtype} truncates it; say so with T.cast"
            warnings.warn_explicit(message, UserWarning, span.file, span.line)

    def called(self, built: Call | Expr) -> None:
        """Takes an instruction, or the call of a function, that has just been made.

        In traced Python it runs here. The parser, and TIRx's tracers, make it a statement later.
        """
        if self.parsing or not self.follows_python:
            if isinstance(built, Call):
                self._unemitted[id(built)] = (built, self.here().span)
            elif built.must_be_emitted:
                self.here().expect(built)
        elif isinstance(built, Expr) and built.dtype != "void":
            self.here().run_even_if_unused(built)
        else:
            before = self.core.statements
            self.evaluate(built)
            if self.core.statements != before:
                self._emitted_at_call[id(built)] = (built, self.core.last_statement)

    def evaluate(self, value: object) -> None:
        """Emits an instruction or a call, or each one of a list.

        One that was emitted when it was called is moved here.
        """
        if emitted := self._emitted_at_call.pop(id(value), None):
            self.core.withdraw(emitted[1])
        if isinstance(value, Call):
            self._unemitted.pop(id(value), None)
            self.here().instruction(value)
        elif isinstance(value, Expr):
            self.here().evaluate(value)
        elif isinstance(value, list | tuple):
            for each in value:
                self.evaluate(each)

    def check_state(self) -> None:
        """Refuses a change to a Python object that is older than the innermost run-time block."""
        self.ran_python = False
        if not self.follows_python:
            return
        for entry in self.watch.changes():
            if entry.depth < self.depth and not self.static_blocks:
                raise CompileError(
                    f"this changes Python state, in {entry.name}, under a run-time condition or "
                    "loop; it would change once, while parsing, for every thread",
                    self.core.span,
                    help="keep it in a scalar or a local array, loop with T.static, or, if once "
                    "is meant, put the change under `with T.static():`",
                )

    def check_refusals(self) -> None:
        """Raises again a refusal that a handler for Python's own errors has caught."""
        errors, self.refusals[:] = list(self.refusals), []
        for error in errors if self.follows_python else ():
            if (caught := error.__traceback__) is None:
                continue
            code = caught.tb_frame.f_code
            if (
                not code.co_filename.startswith(_PACKAGE + os.sep)
                and "CompileError" not in code.co_names
            ):
                error.notes.append(
                    f"{code.co_name} caught this, but Python would not have raised it; to tell "
                    "run-time values from constants, use T.is_static"
                )
                error.span = error.span or (
                    None if self.parsing else Span(code.co_filename, caught.tb_lineno)
                )
                raise error

    def hold(self, value: Any, kind: ir.Holder | None = None) -> int:
        """Has `finish` refuse a value in a list, a view or `kind` that changes before its use."""
        found: dict[ir.Holder, list[Any]] = {ir.Holder.list: [], ir.Holder.view: []}
        pending = [(value, kind, 0)] if self.follows_python else []
        for item, holder, depth in pending:
            if isinstance(item, Buffer | Region):
                found[ir.Holder.view].append(item)
            elif isinstance(item, Expr):
                if holder is not None:
                    found[ir.Holder.list].append(item)
            elif isinstance(item, list | tuple) and depth < 4:
                inner = ir.Holder.list if isinstance(item, list) else holder
                pending += [(part, inner, depth + 1) for part in item]
            elif kind is None and depth < 2 and not callable(item):
                fields = getattr(item, "__dict__", {}).values()
                pending += [(x, None, depth + 1) for x in fields if isinstance(x, Buffer | Region)]
        if kind is not None:
            return self.core.hold(kind, found[ir.Holder.list] + found[ir.Holder.view])
        return max((self.core.hold(*group) for group in found.items() if group[1]), default=-1)

    @contextlib.contextmanager
    def block(self, emit: Callable[[ir.Block], None], repeats: bool = False) -> Iterator[None]:
        """A run-time block, which `emit` makes a statement of."""
        span = self.here().span
        frame = None if self.parsing or not self.follows_python else _caller_frame()
        traced, static_blocks = frame and TracedBlock(frame, span, repeats), self.static_blocks_ever
        for name, value in traced.names.items() if traced else ():
            self.watch.add(value, name, self.depth)
        self.check_state()
        self.open(repeats)
        yield
        self.core.span = span
        self.check_state()
        if traced:
            traced.check_exit(may_change_numbers=self.static_blocks_ever > static_blocks)
        emit(self.close(repeats))

    def open(self, repeats: bool) -> None:
        self.core.open(repeats)
        self._open_loops += repeats
        self.depth += 1

    def close(self, repeats: bool) -> ir.Block:
        self._open_loops -= repeats
        self.depth -= 1
        self.watch.leave(self.depth)
        return self.core.close()

    def if_(self, condition: Any) -> contextlib.AbstractContextManager[None]:
        """A block that runs where `condition` holds."""
        return self._head(
            "if_", self.block(functools.partial(self.core.emit_if, as_condition(condition)))
        )

    def else_(self) -> contextlib.AbstractContextManager[None]:
        """The other arm of the `if_` block that has just ended."""
        return self._head("else_", self.block(self.core.emit_else))

    def while_(self, condition: Any) -> contextlib.AbstractContextManager[None]:
        """A run-time loop. Each trip repeats the reads in `condition` since the last statement."""
        condition = as_condition(condition)
        ir.defer(condition, self.core.last_statement)
        holder = self.hold(condition, ir.Holder.loop_condition)

        def emit(body: ir.Block) -> None:
            self.core.emit_while(condition, body)
            self.core.release(holder)

        return self._head("while_", self.block(emit, repeats=True))

    def for_(self, iteration: Iteration | range) -> contextlib.AbstractContextManager[Any]:
        """Loops over a `range`, `T.serial`, `T.unroll` or their kin, yielding the index."""
        return self._head("for_", self._loop_nest(iteration))

    @contextlib.contextmanager
    def _loop_nest(self, iteration: Iteration | range) -> Iterator[Any]:
        iteration = Iteration.of(iteration)
        with contextlib.ExitStack() as nest:
            if isinstance(iteration, ThreadBinding):
                nest.enter_context(self.along_axis())
            for loop in (loops := iteration.loops()):
                nest.enter_context(self.block(functools.partial(self.core.emit_for, loop), True))
            indices = iteration.indices(self.here(), loops)
            yield indices[0] if len(indices) == 1 else indices

    def launch(self, name: str = "") -> contextlib.AbstractContextManager[None]:
        """A block that is one kernel."""
        return self._head("T.launch", self._kernel(name), even_when_parsed=True)

    @contextlib.contextmanager
    def _kernel(self, name: str) -> Iterator[None]:
        self.here().open_launch(name)
        self.has_launch = self.in_launch = True
        self.id_counts, self.run_lengths = {}, {}
        self.kernel_depth = self.depth
        yield
        self.in_launch, self.kernel_depth = False, None
        self.core.close_launch()

    def _head(
        self,
        call: str,
        block: contextlib.AbstractContextManager[Any],
        even_when_parsed: bool = False,
    ) -> contextlib.AbstractContextManager[Any]:
        """`block`, which `finish` refuses unless it has been entered."""
        if self.parsing and not even_when_parsed:
            return block
        self._unentered[key := object()] = call, self.here().span

        @contextlib.contextmanager
        def entered() -> Iterator[Any]:
            del self._unentered[key]
            with block as value:
                yield value

        return entered()

    @contextlib.contextmanager
    def along_axis(self) -> Iterator[None]:
        """The block of a launch axis. Without a device entry, TIRx launches each outermost one."""
        if not self._open_axes:
            self._launches += [self.here().span] * (2 if self._open_loops else 1)
        self._open_axes += 1
        yield
        self._open_axes -= 1

    @contextlib.contextmanager
    def ending_with(self, emit: Callable[[], None], what: str) -> Iterator[None]:
        """A block after which `emit` adds `what`. A run-time jump past that is refused."""
        span = self.here().span
        self._endings.append((what, self._open_loops))
        failed = False
        try:
            yield
        except Exception:
            failed = True
            raise
        finally:  # The parser leaves a T.static loop by a BaseException.
            self._endings.pop()
            if not failed:
                self.core.span = span
                emit()

    def _check_jump(self, jump: str) -> None:
        for what, loops in self._endings:
            if jump == "return" or loops == self._open_loops:
                raise CompileError(
                    f"this {jump} would skip {what}, at the end of the `with` block",
                    help=f"set a scalar here, and {jump} on it after the block",
                )

    def break_(self) -> None:
        """Leaves the innermost run-time loop."""
        self._check_jump("break")
        self.here().break_()

    def continue_(self) -> None:
        """Goes on to the next iteration of the innermost run-time loop."""
        self._check_jump("continue")
        self.here().continue_()

    def return_(self) -> None:
        """Ends the thread."""
        self._check_jump("return")
        self.here().return_()

    def finish(self, check_well_formed: bool = True) -> PrimFunc:
        """Checks the function and returns it."""
        self.check_refusals()
        for call, span in self._unemitted.values():
            ir.never_emitted(call.opcode, span)
        for head, span in self._unentered.values():
            raise CompileError(
                f"{head}() heads a block", span, help="call it in a `with` statement"
            )
        if check_well_formed and not self.has_launch and len(self._launches) > 1:
            raise CompileError(
                "this would be a second launch, but the function is one kernel",
                self._launches[1],
                help="put each in a `with T.launch():` block or, if no thread needs another's "
                "results, begin with T.device_entry()",
            )
        function = PrimFunc(self.core.finish(check_well_formed, nvrtc.probe))
        for key, value in self.attrs.items():
            function = function.with_attr(key, value)
        return function


def _caller_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and is_library(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def _caller() -> Span:
    frame = _caller_frame()
    return Span(frame.f_code.co_filename, frame.f_lineno) if frame else Span("<unknown>", 0)


def as_condition(value: Any) -> Expr:
    condition = expr.as_condition(value)
    if condition.dtype != "bool":
        raise CompileError(f"a condition is one value, but {value} is {value.dtype}")
    return condition


def running() -> Builder | None:
    return _current.get(None)


def follows_python() -> bool:
    """Whether a kernel is being made, and by Python's rules."""
    builder = running()
    return builder is not None and builder.follows_python


def current() -> Builder:
    """The builder of the kernel that is being made."""
    if builder := _current.get(None):
        return builder
    raise CompileError(
        "this can only be used inside a kernel", help="decorate the function with @T.prim_func"
    )


def called(built: _Built) -> _Built:
    """Hands an instruction or a call to the running builder, so that it is never dropped."""
    if builder := _current.get(None):
        builder.called(built)
    return built


def store(target: Expr, value: Any) -> None:
    """Assigns to a scalar or a buffer element, where Python's `=` cannot."""
    current().store(target, value)


def buffer_store(buffer: Buffer, value: Any, indices: Any) -> None:
    """TIRx's spelling of `buffer[indices] = value` in plain Python, where `=` serves as well."""
    buffer[indices] = value


def bind(value: Any) -> Expr:
    """Evaluates `value` here, once: `T.let` for plain Python."""
    return current().let(value)


def evaluate(value: object) -> None:
    """Emits, here, an instruction or a call that plain Python has built."""
    current().evaluate(value)
