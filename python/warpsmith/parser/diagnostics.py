"""Turns whatever goes wrong while parsing into a CompileError at the user's line."""

from __future__ import annotations

import difflib
import re
import traceback

from warpsmith._core.support import Span
from warpsmith.builder.builder import is_library
from warpsmith.builder.protocols import NUMPY_HELP
from warpsmith.errors import CompileError

_MAX_NOTES = 6
_CLASS = re.compile(
    r"(?:(?:object|argument) of )?(?:type )?"
    r"'(?:warpsmith[\w.]*\.(?=[EBRS]))?(Expr|Scalar|Buffer|Region|Subscript)'(?: object)?"
)
_NOUNS = {
    "Expr": "a run-time value",
    "Scalar": "a run-time value",
    "Buffer": "a buffer",
    "Region": "a region",
    "Subscript": "a region",
}


def _cause_of(error: Exception) -> CompileError:
    if isinstance(error, CompileError):
        return error
    if isinstance(error, RecursionError):
        return CompileError("this nests too deeply, or recurses without end")
    if isinstance(error, TypeError) and "incompatible function arguments" in str(error):
        given = str(error).rpartition("Invoked with: ")[2]
        return CompileError(f"these arguments have the wrong types: {given[:200]}")
    frames = traceback.walk_tb(error.__traceback__)
    cause = _CLASS.sub(lambda found: _NOUNS[found[1]], str(error))
    in_numpy = any(frame.f_globals.get("__name__", "").startswith("numpy.") for frame, _ in frames)
    if in_numpy or cause.startswith("setting an array element with a sequence"):
        return CompileError(f"{type(error).__name__}: {cause}", help=NUMPY_HELP)
    if isinstance(error, IndexError) and cause.startswith("only integers, slices"):
        return CompileError(
            "a NumPy array takes only a static index",
            help="put the table in a tensor or a local array, or loop with T.static",
        )
    if isinstance(error, TypeError) and (found := _CLASS.search(str(error))):
        if found[1] in ("Expr", "Scalar"):
            return CompileError(cause, help="use T's functions, such as T.pow, T.abs and T.cast")
        return CompileError(
            cause,
            help="index its elements, as in `sum(X[i] for i in range(4))`, loop up to X.shape[0], "
            "or use a tile primitive such as Tx.sum",
        )
    help = ""
    if isinstance(error, AttributeError) and error.name:
        guesses = difflib.get_close_matches(error.name, dir(error.obj), n=1)
        help = f"did you mean {guesses[0]}?" if guesses else ""
    return CompileError(f"{type(error).__name__}: {error}", help=help)


def located(error: Exception, span: Span) -> CompileError:
    """`error` at `span`, unless it already has a place."""
    result = _cause_of(error)
    if result.span:
        return result
    result.span = span
    for frame in traceback.extract_tb(error.__traceback__):
        if not is_library(frame.filename) and len(result.notes) < _MAX_NOTES:
            result.notes.append(f"raised under {frame.name}, at {frame.filename}:{frame.lineno}")
    return result


def note_call(error: CompileError, name: str, call: Span) -> None:
    if len(error.notes) < _MAX_NOTES:
        error.notes.append(f"in {name}, called at {call.file}:{call.line}")
