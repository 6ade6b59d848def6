"""What plain Python must not do in a run-time block, whose body it runs once for all threads.

Whether a name is used afterwards, and where the code goes on, is read from the caller's bytecode.
"""

from __future__ import annotations

import dis
import functools
import re
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from warpsmith._core.expr import Expr
from warpsmith._core.support import Span
from warpsmith.builder.lifting import Elementwise
from warpsmith.builder.scalars import Scalar
from warpsmith.errors import CompileError

_NEVER_FALLS_THROUGH = re.compile("RETURN_(VALUE|CONST)|RAISE|RERAISE|JUMP_(FORWARD|BACKWARD|ABS)")
_NAMES_VARIABLES = re.compile(r"(LOAD|STORE|DELETE)_(FAST|NAME|DEREF)")


class _Flow:
    """The paths through one code object, leaving out those of exceptions."""

    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self._instructions = list(bytecode)
        self._handlers = getattr(bytecode, "exception_entries", ())  # from Python 3.11 on
        self._numbers = {each.offset: number for number, each in enumerate(self._instructions)}
        self._lines = {at: line for start, end, line in code.co_lines() for at in range(start, end)}

    def number_at(self, offset: int) -> int:
        while offset not in self._numbers:  # It may point into an instruction's cache.
            offset -= 2
        return self._numbers[offset]

    def _after(self, number: int) -> Iterator[int]:
        instruction = self._instructions[number]
        if instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs:
            if not instruction.opname.startswith("SETUP_"):
                yield self._numbers[instruction.argval]
        if not _NEVER_FALLS_THROUGH.match(instruction.opname) and number + 1 < len(self._numbers):
            yield number + 1

    def is_read_after(self, number: int, name: str) -> bool:
        """Whether some path reads `name` before it assigns to it."""
        pending, seen = [number], {number}
        for each in pending:
            instruction = self._instructions[each]
            names = instruction.argval
            # From Python 3.13 on, one instruction may make two accesses.
            accesses = zip(
                _NAMES_VARIABLES.findall(instruction.opname),
                names if isinstance(names, tuple) else (names,),
                strict=False,
            )
            first = next((verb for (verb, _), variable in accesses if variable == name), None)
            if first == "LOAD":
                return True
            if first is None:
                pending += (later := [x for x in self._after(each) if x not in seen])
                seen.update(later)
        return False

    def skips_code(self, entry: int, exit: int) -> bool:
        """Whether the `with` statement at `entry` is being left for another line than its next."""
        head = self._instructions[entry]
        if head.opname == "SETUP_WITH":
            handler = head.argval
        elif head.opname == "BEFORE_WITH":
            body = self._instructions[entry + 1].offset
            handler = next(each.target for each in self._handlers if each.start <= body < each.end)
        else:
            return False
        # After an exception that it suppresses, a `with` statement goes on as it does at its end.
        line = self._lines[head.offset]
        usual = self._next_lines(self._numbers[handler], line)
        return bool(usual) and not usual & self._next_lines(exit, line)

    def _next_lines(self, number: int, line: int | None) -> set[int]:
        pending, lines = [number], set()
        for each in pending:
            if (here := self._lines[self._instructions[each].offset]) in (line, None):
                pending += [later for later in self._after(each) if later not in pending]
            else:
                lines.add(here)
        return lines


_flow_of = functools.lru_cache(maxsize=64)(_Flow)


class TracedBlock:
    """A run-time block that the code of `frame` is entering."""

    def __init__(self, frame: FrameType, span: Span, repeats: bool) -> None:
        self.names = dict(frame.f_locals)
        self._frame, self._span, self._repeats = frame, span, repeats
        self._flow = _flow_of(frame.f_code)
        self._entry = self._flow.number_at(frame.f_lasti)

    def check_exit(self, may_change_numbers: bool) -> None:
        """In plain Python, `total += 1` gives the name a new value, once, and stores nothing."""
        exit = self._flow.number_at(self._frame.f_lasti)
        if self._flow.skips_code(self._entry, exit):
            raise CompileError(
                "Python leaves this block by return, break or continue, which would skip the code "
                "after it in every thread",
                self._span,
                help="use T.thread_return(), or the builder's break_() or continue_()",
            )
        for name, new in self._frame.f_locals.items():
            old = self.names.get(name)
            if new is old or (type(new) is Scalar and new.is_place):
                continue
            if isinstance(old, Expr | Elementwise) or (_is_number(old) and not may_change_numbers):
                self._check_name(name, old, new, exit)

    def _check_name(self, name: str, old: Any, new: Any, exit: int) -> None:
        if _is_number(old) and type(new) is type(old) and new == old:
            return
        if isinstance(old, Expr) and isinstance(new, Expr) and new.same_as(old):
            return
        updates = isinstance(old, Expr) and (
            old.is_place or (isinstance(new, Expr) and new.contains(old))
        )
        is_carried = self._repeats and self._flow.is_read_after(self._entry, name)
        if updates or is_carried or self._flow.is_read_after(exit, name):
            raise CompileError(
                f"this block assigns to {name}, which in plain Python stores nothing",
                self._span,
                help="keep it in a tile from Tx.cta.alloc, or use a new name"
                if isinstance(old, Elementwise)
                else f"make it a T.local_scalar and write T.store({name}, ...), or use a new name",
            )


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)
