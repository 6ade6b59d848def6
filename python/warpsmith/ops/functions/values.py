"""The stand-ins that a user's function runs on, and the steps that they record."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from warpsmith.builder.dtypes import DType
from warpsmith.errors import ArgumentError

# The operation, the dtype of its result, the steps that it reads, and a detail: the position of an
# "argument", the digits of a "constant", the tensor of a "load", or the dtype of a "round_to".
Step: TypeAlias = tuple[str, str, tuple[int, ...], str]

_Function = TypeVar("_Function", bound=Callable[..., Any])

DTYPES = ("bool", "int32", "int64", "float32", "float64")  # in the order of promotion
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_OF_INTEGERS = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift")
_OF_BOOLS = {
    "add": "bitwise_or",
    "multiply": "bitwise_and",
    "maximum": "bitwise_or",
    "minimum": "bitwise_and",
    "clamp_min": "bitwise_or",
    "clamp_max": "bitwise_and",
}
_FOLLOW_HELP = (
    "Only a tensor can be indexed with one, and a NumPy or CuPy array must be reached from the "
    "function's closure, globals or defaults"
)

# What each function or method of torch, NumPy and T does with values. `spellings` fills it.
SPELLINGS: dict[str, Callable[..., Any]] = {}


def dtype_name(dtype: Any) -> str:
    """The name of a dtype of any framework."""
    if dtype is float or dtype is int or dtype is bool:
        return "float32" if dtype is float else "int64" if dtype is int else "bool"
    if isinstance(dtype, DType):
        return dtype.dtype
    if isinstance(dtype, type):
        return dtype.__name__.rstrip("_")
    return str(dtype).rpartition(".")[2]


def widened(dtype: str) -> str:
    """The one of `DTYPES` in which values of `dtype` are computed."""
    if dtype in DTYPES:
        return dtype
    if dtype in ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"):
        return "float32"
    if dtype in ("int8", "int16", "uint8", "uint16", "uint32"):
        return "int64" if dtype == "uint32" else "int32"
    raise ArgumentError(f"a function that is compiled into a kernel cannot compute with {dtype}")


def is_array(x: Any) -> bool:
    """Whether `x` is a tensor of any framework."""
    return hasattr(x, "shape") and hasattr(x, "__dlpack__") and not isinstance(x, np.generic)


class Recording:
    """The steps of one function, and the tensors that it reads."""

    def __init__(self, name: str, steps: Sequence[Step] = ()) -> None:
        self.name = name
        self.steps = list(steps)
        self.tensors: list[Any] = []
        self.choices: list[bool] = []  # The way that this run takes at each `if`.
        self.conditions: list[Value] = []  # Those that it has met.
        self.refusal = ""  # NumPy, or the function itself, may catch the error.
        self.saw_numpy_scalar = False
        self._positions = {step: position for position, step in enumerate(steps)}

    def refuse(self, complaint: str) -> NoReturn:
        self.refusal = f"'{self.name}' {complaint}"
        raise ArgumentError(self.refusal)

    def add(self, op: str, dtype: str, inputs: Sequence[Value] = (), detail: str = "") -> Value:
        step = op, dtype, tuple([x.position for x in inputs]), detail
        if step not in self._positions:
            self._positions[step] = len(self.steps)
            self.steps.append(step)
        return Value(self, self._positions[step], dtype)

    def operand(self, x: Any) -> Value | float:
        """`x` as a value, or as a Python number, which takes the dtype of what it meets."""
        if isinstance(x, Value):
            if x.recording is not self:
                self.refuse("uses a value that it kept from an earlier call")
            return x
        if isinstance(x, (np.generic, np.ndarray)) and x.ndim == 0:
            self.saw_numpy_scalar = True
            x = x.item()
        if isinstance(x, (int, float)):
            return x
        if isinstance(x, numbers.Real):
            return float(x)
        if not isinstance(x, Indexed):
            if not is_array(x):
                self.refuse(f"computes with a {type(x).__name__}, which is not a number")
            x = Indexed(self, x, ())
        left = tuple(x.tensor.shape)[len(x.indices) :]
        if any(extent != 1 for extent in left):
            self.refuse(f"computes with a tensor of shape {left}: index it down to one element")
        return self.load(x.tensor, (*x.indices, *[0] * len(left)))

    def converted(self, x: Any, dtype: str) -> Value:
        x = self.operand(x)
        if isinstance(x, Value):
            return x if x.kind == dtype else self.add("cast", dtype, [x])
        number = float(x) if dtype[0] == "f" else int(bool(x) if dtype == "bool" else x)
        return self.add("constant", dtype, (), repr(number))

    def promoted(self, operands: Sequence[Any], at_least: str = "bool") -> list[Value]:
        """The operands in their common dtype."""
        operands = [self.operand(x) for x in operands]
        dtype = DTYPES[max([DTYPES.index(at_least), *[_rank(x) for x in operands]])]
        return [self.converted(x, dtype) for x in operands]

    def apply(self, op: str, operands: Sequence[Any], at_least: str = "bool") -> Value:
        inputs = self.promoted(operands, at_least)
        dtype = inputs[0].kind
        if dtype == "bool" and op in _OF_BOOLS:
            op = _OF_BOOLS[op]
        if op in _OF_INTEGERS and dtype[0] == "f":
            self.refuse(f"applies {op} to a float; put each comparison in parentheses")
        return self.add(op, "bool" if op in COMPARISONS else dtype, inputs)

    def load(self, tensor: Any, indices: Sequence[Any]) -> Value:
        dtype = widened(dtype_name(tensor.dtype))
        inputs = []
        for index, extent in zip(indices, tensor.shape, strict=True):
            index = self.operand(index)
            if DTYPES[_rank(index)][0] != "i":
                self.refuse(f"indexes a tensor with a {DTYPES[_rank(index)]}, not an integer")
            if not isinstance(index, Value) and not -extent <= index < extent:
                self.refuse(f"reads element {index} of a dimension of {extent}")
            inputs += self.promoted([index])
        if any(extent == 0 for extent in tensor.shape):
            return self.converted(0, dtype)
        known = [position for position, each in enumerate(self.tensors) if each is tensor]
        if not known:
            self.tensors.append(tensor)
        return self.add("load", dtype, inputs, str(known[0] if known else len(self.tensors) - 1))

    def call(self, name: str, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """Applies the function that torch, NumPy or T calls `name`."""
        if name not in SPELLINGS:
            self.refuse(f"calls {name}, which cannot be compiled into a kernel")
        return SPELLINGS[name](self, *args, **named)


def _rank(x: Value | float) -> int:
    if isinstance(x, Value):
        return DTYPES.index(x.kind)
    if isinstance(x, int):
        return 0 if isinstance(x, bool) else 1 if -(2**31) <= x < 2**31 else 2
    return 3


def recording_of(args: Sequence[Any]) -> Recording | None:
    """That of the first stand-in among `args`, or in a tuple among them."""
    for arg in args:
        for x in arg if isinstance(arg, tuple) else (arg,):
            if isinstance(x, StandIn):
                return x.recording
    return None


def constant_when_compiling(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, without importing torch."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant_when_compiling
def torch_name(function: Any) -> str:
    name: str = function.__name__
    if name == "__rand__":  # which is not torch.rand
        return "and"
    if function.__qualname__ == "TensorBase.where":
        return "where_method"
    return name.strip("_") if name.startswith("_") else name


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: StandIn, *others: Any) -> Any:
        return SPELLINGS[name](self.recording, *((*others, self) if reflected else (self, *others)))

    return method


class StandIn:
    """Takes Python's operators, and the functions and methods of torch and NumPy."""

    recording: Recording

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __divmod__ = _operator("divmod")
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")

    def __bool__(self) -> bool:
        """The function is run again for each way through its conditions."""
        recording = self.recording
        condition = recording.converted(self, "bool")
        for earlier, choice in zip(recording.conditions, recording.choices, strict=False):
            if earlier.position == condition.position:
                return choice
        recording.conditions.append(condition)
        if len(recording.choices) < len(recording.conditions):
            recording.choices.append(False)
        return recording.choices[len(recording.conditions) - 1]

    def __index__(self) -> NoReturn:
        self.recording.refuse(f"needs a run-time value as a Python integer. {_FOLLOW_HELP}")

    def __float__(self) -> NoReturn:
        self.recording.refuse("needs a run-time value as a Python number")

    def __array__(self, *args: Any, **named: Any) -> NoReturn:
        self.recording.refuse(f"makes an array of a run-time value. {_FOLLOW_HELP}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **named: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return self.recording.call(name, args, named)

    def __array_function__(self, function: Any, types: Any, args: Any, named: Any) -> Any:
        return self.recording.call(function.__name__, args, named)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        recording = recording_of([*args, *(kwargs or {}).values()])
        if recording is None:
            return NotImplemented
        return recording.call(torch_name(function), args, kwargs or {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        name = "where_method" if name == "where" else name
        return lambda *args, **named: self.recording.call(name, (self, *args), named)


class Value(StandIn):
    """A run-time value: the result of a step."""

    device = None

    def __init__(self, recording: Recording, position: int, kind: str) -> None:
        self.recording = recording
        self.position = position
        self.kind = kind

    @property
    def dtype(self) -> Any:
        """In torch's terms, if it is loaded."""
        torch = sys.modules.get("torch")
        return getattr(torch, self.kind) if torch else np.dtype(self.kind)


class Indexed(StandIn):
    """A tensor with its first few indices, as `t[i]` is in `t[i][j]`."""

    def __init__(self, recording: Recording, tensor: Any, indices: tuple[Any, ...]) -> None:
        self.recording = recording
        self.tensor = tensor
        self.indices = indices

    def __getitem__(self, key: Any) -> Any:
        indices = (*self.indices, *(key if isinstance(key, tuple) else (key,)))
        rank = len(self.tensor.shape)
        if len(indices) > rank:
            self.recording.refuse(f"gives {len(indices)} indices to a tensor of {rank} dimensions")
        if len(indices) < rank:
            return Indexed(self.recording, self.tensor, indices)
        return self.recording.load(self.tensor, indices)
