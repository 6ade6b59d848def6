"""Operators: what a library function is, apart from running it. See docs/operators.md."""

from warpsmith.ops.arrays import ArraySpec, Shaped, dense
from warpsmith.ops.device import DeviceInfo
from warpsmith.ops.dispatch import run
from warpsmith.ops.functions.binding import Bound, bind
from warpsmith.ops.functions.traced import Traced, trace
from warpsmith.ops.op import Op, Operand, Split
from warpsmith.ops.runner import Runner
from warpsmith.runtime.arrays import ArrayInfo

__all__ = [
    "ArrayInfo",
    "ArraySpec",
    "Bound",
    "DeviceInfo",
    "Op",
    "Operand",
    "Runner",
    "Shaped",
    "Split",
    "Traced",
    "bind",
    "dense",
    "run",
    "trace",
]
