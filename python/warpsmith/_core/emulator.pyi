from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from warpsmith._core import _Bound
from warpsmith._core.runtime import TensorMapRecipe

DEFAULT_MAX_STEPS: int
DEVICES: dict[str, int]
MAX_ARRAYS: int

# Its name, address and size, whether kernels may write it, and its first bytes.
_Variable: TypeAlias = tuple[str, int, int, bool, bytes]
# From an area of addresses and a position in the module's text.
_Numbering: TypeAlias = Callable[[int, int], int]

def default_device(arch: str) -> str:
    """The one of `DEVICES` that the emulator plays for a target, unless it is told another."""

class Options(_Bound):
    def __init__(
        self,
        check: bool,
        strict: bool,
        seed: int,
        max_steps: int,
        device: str,
        registers: int,
        threads: int,
        profile: bool,
        /,
    ) -> None: ...
    def profiles(self) -> list[dict[str, Any]]: ...

class Region(_Bound):
    def __init__(
        self, name: str, data: int, size: int, writable: bool, address: int, /
    ) -> None: ...
    @property
    def address(self) -> int: ...

def array_address(number: int, /) -> int: ...
def load_variable(ptx: str | bytes, name: str, number: _Numbering, /) -> list[_Variable]: ...
def with_addresses(regions: Sequence[Region], /) -> list[Region]: ...
def encode_tensor_map(recipe: TensorMapRecipe, address: int, /) -> bytes: ...

class Kernel(_Bound):
    def __init__(self, ptx: str | bytes, entry: str, number: _Numbering | None = None) -> None: ...
    def variables(self) -> list[_Variable]: ...
    def launch(
        self,
        arguments: Sequence[bytes],
        regions: Sequence[Region],
        grid: Sequence[int],
        block: Sequence[int],
        cluster: Sequence[int],
        shared_bytes: int,
        options: Options,
        /,
    ) -> None: ...
