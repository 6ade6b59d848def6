"""Turns whatever goes wrong while parsing into a CompileError at the user's line."""

from __future__ import annotations

import difflib
import traceback

from warpsmith._core.support import Span
from warpsmith.errors import CompileError
from warpsmith.script.builder import is_library

_MAX_NOTES = 6
_EXPR = "'warpsmith._core.expr.Expr'"


def _cause_of(error: Exception) -> CompileError:
    if isinstance(error, CompileError):
        return error
    if isinstance(error, RecursionError):
        return CompileError("this nests too deeply, or recurses without end")
    if isinstance(error, TypeError) and "incompatible function arguments" in str(error):
        given = str(error).rpartition("Invoked with: ")[2]
        return CompileError(f"these arguments have the wrong types: {given[:200]}")
    if isinstance(error, TypeError) and _EXPR in str(error):
        cause = str(error).replace(_EXPR, "a run-time value")
        return CompileError(cause, help="use T's functions, such as T.pow, T.abs and T.cast")
    way_out = ""
    if isinstance(error, AttributeError) and error.name:
        guesses = difflib.get_close_matches(error.name, dir(error.obj), n=1)
        way_out = f"did you mean {guesses[0]}?" if guesses else ""
    return CompileError(f"{type(error).__name__}: {error}", help=way_out)


def located(error: Exception, statement: Span) -> CompileError:
    """`error` at the part of `statement` that raised it, unless it already has a place."""
    result = _cause_of(error)
    if result.span:
        return result
    result.span = statement
    frames = traceback.extract_tb(error.__traceback__)
    for frame in (frame for frame in frames if not is_library(frame.filename)):
        line = frame.lineno or 0
        if (
            frame.filename == statement.file
            and frame.name.startswith("<")
            and line >= statement.line
        ):
            result.span = _span_of_frame(frame)
        elif len(result.notes) < _MAX_NOTES:
            result.notes.append(f"raised under {frame.name}, at {frame.filename}:{line}")
    return result


def _span_of_frame(frame: traceback.FrameSummary) -> Span:
    # Python records columns from 3.11 on.
    start, end = getattr(frame, "colno", None) or 0, getattr(frame, "end_colno", None) or 0
    on_one_line = getattr(frame, "end_lineno", frame.lineno) == frame.lineno
    return Span(frame.filename, frame.lineno or 0, start, end if on_one_line else 10_000)


def note_call(error: CompileError, name: str, call: Span) -> None:
    if len(error.notes) < _MAX_NOTES:
        error.notes.append(f"in {name}, called at {call.file}:{call.line}")
