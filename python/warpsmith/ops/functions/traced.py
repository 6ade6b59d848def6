"""A user's function as a list of steps, and the tracing that makes it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from warpsmith.errors import ArgumentError
from warpsmith.ops.functions import draws
from warpsmith.ops.functions.closures import Follower
from warpsmith.ops.functions.derivatives import differentiate
from warpsmith.ops.functions.spellings import where
from warpsmith.ops.functions.values import Recording, Step, Value, dtype_name

_MAX_PATHS = 64
_MAX_REMEMBERED = 4096
_FLOAT_PARAMETERS = ("score", "x")

_without_draws: set[tuple[Any, tuple[Step, ...]]] = set()


@dataclasses.dataclass(frozen=True)
class Traced:
    """A function that `trace` has recorded. Two are equal if the same kernel serves both.

    Each of `steps` is `(op, dtype, inputs, detail)`, where `inputs` are the positions of earlier
    steps, and the last is the result. `kinds` has the dtype and the rank of each of the `tensors`
    that it reads.
    """

    name: str
    steps: tuple[Step, ...]
    kinds: tuple[tuple[str, int], ...]
    tensors: tuple[Any, ...] = dataclasses.field(default=(), compare=False, repr=False)

    def uses(self, position: int) -> bool:
        """Whether the result depends on the argument at `position`."""
        return any(op == "argument" and int(detail) == position for op, _, _, detail in self.steps)

    def derivative(self) -> Traced:
        """The derivative by the first argument, which reads the same tensors."""
        return dataclasses.replace(self, steps=_steps_of(differentiate(self.name, self.steps)))


def trace(
    function: Callable[..., Any] | Traced | None, name: str, parameters: str, mask: bool = False
) -> Traced | None:
    """Records `function`, which is the option `name` of an operator. None stays None.

    `parameters` is like "score, b, h, i, j". Those called `score` or `x` are float32, and the
    others int32. The result is a float32, or a bool if the function is a `mask`.
    """
    if function is None:
        return None
    if isinstance(function, Traced):
        if (function.steps[-1][1] == "bool") != mask:
            raise ArgumentError(f"'{name}' must be traced with mask={mask}")
        return function
    if not callable(function):
        raise ArgumentError(
            f"'{name}' must be a function of ({parameters}), not {type(function).__name__}"
        )
    if "torch._dynamo" not in sys.modules:
        return _trace_eagerly(function, name, parameters, mask)
    if sys.modules["torch"].compiler.is_dynamo_compiling():
        from warpsmith.ops.functions import under_dynamo

        # A graph break in a loop makes Dynamo give up the whole frame, which then runs eagerly.
        for adapted in (under_dynamo.adapted(function),):
            return _finish(_record(Recording(name), adapted, parameters, mask))
    return _hidden_from_dynamo()(function, name, parameters, mask)


@functools.cache
def _hidden_from_dynamo() -> Callable[..., Traced]:
    return sys.modules["torch"].compiler.disable(_trace_eagerly)  # type: ignore[no-any-return]


def _trace_eagerly(function: Callable[..., Any], name: str, parameters: str, mask: bool) -> Traced:
    with draws.refusing_torchs(name):
        traced = _find_steps(function, name, parameters, mask)
    # It takes another run to find other draws, so that is made only for steps that are new.
    key = getattr(function, "__code__", type(function)), traced.steps
    if key not in _without_draws:
        finder = draws.Finder(Recording(name))
        with contextlib.suppress(Exception):
            _record(finder.recording, finder(function), parameters, mask)
        if finder.found:
            raise ArgumentError(f"'{name}' {draws.complaint(finder.found)}")
        if len(_without_draws) >= _MAX_REMEMBERED:
            _without_draws.clear()
        _without_draws.add(key)
    return traced


def _find_steps(function: Callable[..., Any], name: str, parameters: str, mask: bool) -> Traced:
    plain = None
    try:
        plain = _record(Recording(name), function, parameters, mask)
        # A NumPy scalar may be an element of an array, which should not be a constant.
        if not plain.recording.saw_numpy_scalar:
            return _finish(plain)
    except Exception:  # If it is the function's own, it comes again.
        pass
    recording = Recording(name)
    try:
        return _finish(_record(recording, Follower(recording)(function), parameters, mask))
    except Exception as error:
        if plain is not None:
            return _finish(plain)
        if isinstance(error, ArgumentError):
            raise
        cause = f"'{name}' cannot be called as a function of ({parameters}): {error}"
        raise ArgumentError(recording.refusal or cause) from error


def tensors_of(options: Sequence[Any]) -> tuple[Any, ...]:
    """Those that the functions among an operator's options read."""
    return tuple([tensor for x in options if isinstance(x, Traced) for tensor in x.tensors])


def _record(
    recording: Recording, function: Callable[..., Any], parameters: str, mask: bool
) -> Value:
    arguments = [
        recording.add("argument", "float32" if name in _FLOAT_PARAMETERS else "int32", (), str(k))
        for k, name in enumerate(parameters.split(", "))
    ]
    paths = [0]

    def explore(choices: list[bool]) -> Value:
        """The result, where the first conditions go as `choices` says."""
        paths[0] += 1
        recording.choices, recording.conditions = list(choices), []
        returned = function(*arguments)
        if recording.refusal:
            raise ArgumentError(recording.refusal)
        conditions = recording.conditions
        if paths[0] > _MAX_PATHS:
            recording.refuse(f"has over {_MAX_PATHS} ways through it: use where(), & and |")
        result = _result(recording, returned, mask, parameters.startswith("score"))
        for k in reversed(range(len(choices), len(conditions))):
            taken = explore([*choices, *[False] * (k - len(choices)), True])
            result = where(recording, conditions[k], taken, result)
        return result

    return explore([])


def _result(recording: Recording, returned: Any, mask: bool, is_score: bool) -> Value:
    if returned is None or isinstance(returned, (tuple, list)):
        recording.refuse(f"must return one value, not {type(returned).__name__}")
    result = recording.promoted([returned])[0]
    if mask and result.kind[0] == "f":
        recording.refuse(f"must return a bool, not a {result.kind}")
    if is_score and not mask and result.kind == "bool":
        recording.refuse("must return a score, not a bool: pass a mask as 'mask_mod'")
    return recording.converted(result, "bool" if mask else "float32")


def _finish(result: Value) -> Traced:
    tensors = tuple(result.recording.tensors)
    kinds = tuple([(dtype_name(tensor.dtype), len(tensor.shape)) for tensor in tensors])
    return Traced(result.recording.name, _steps_of(result), kinds, tensors)


def _steps_of(result: Value) -> tuple[Step, ...]:
    """The steps that `result` depends on."""
    steps: Sequence[Step] = result.recording.steps
    needed = {result.position}
    for position in range(result.position, -1, -1):
        if position in needed:
            needed.update(steps[position][2])
    renumbered = {old: new for new, old in enumerate(sorted(needed))}
    kept = [steps[position] for position in renumbered]
    return tuple(
        [(op, kind, tuple([renumbered[x] for x in xs]), detail) for op, kind, xs, detail in kept]
    )
