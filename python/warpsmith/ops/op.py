"""The definition of an operator."""

from __future__ import annotations

import abc
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from warpsmith.builder.function import PrimFunc
from warpsmith.ops.arrays import ArraySpec
from warpsmith.ops.device import DeviceInfo
from warpsmith.ops.functions.traced import Traced

Config = TypeVar("Config", bound=Hashable)


class Operand(NamedTuple):
    """One input of an operator: an array, or else a `number`. An `optional` one may be None.

    `overlap` says what memory the first output may share with it: "none"; "same", if it is the
    very same array; or "any", in which case `configs` must make that safe. With `autocast`,
    PyTorch's autocast lowers it to 16 bits.
    """

    name: str
    number: bool = False
    optional: bool = False
    overlap: Literal["none", "same", "any"] = "none"
    autocast: bool = False


class Split(NamedTuple):
    """One way to share a call among ranks, each of which runs the operator on its own shards.

    `operands` gives, by name, the dimension along which each is cut; every rank has the whole of
    the others. `outputs` has that dimension for each output. None stands for a sum over the ranks.
    """

    operands: Mapping[str, int | None]
    outputs: tuple[int | None, ...]


class Op(abc.ABC, Generic[Config]):
    """An operator, as four parts that can be used separately. None of them touches a GPU.

    A subclass sets `name` and `operands`, of which the first is an array. It may also set
    `targets`, if it runs only on those, and `out_dtypes`, if a caller's `out` may hold one of those
    in place of the dtype that `infer` gives. Options that change the code, such as a causal mask,
    are the fields of a frozen dataclass: None, numbers, strings, tuples of those, or `Traced`.

    `backward` is None, or a method `backward(grads, outputs, *operands, needed, emulate=None)`.
    Given the gradient of each output, or None for one that was not used, it returns that of each
    operand. It may return None for one that has none, or whose entry in `needed` is false.
    `unsaved` names the operands that it does not read, or "outputs"; it gets None for those.
    """

    name: ClassVar[str]
    operands: ClassVar[tuple[Operand, ...]]
    targets: ClassVar[tuple[str, ...]] = ()
    out_dtypes: ClassVar[tuple[str, ...]] = ()
    unsaved: ClassVar[tuple[str, ...]] = ()
    backward: ClassVar[Callable[..., tuple[Any, ...]] | None] = None

    def functions(self) -> list[Traced]:
        """The options that are users' functions."""
        return [option for option in vars(self).values() if isinstance(option, Traced)]

    def for_backward(self) -> Op[Config]:
        """The operator that runs if a gradient is needed. It may have more outputs, at the end."""
        return self

    def splits(self, *operands: Any, **_: Any) -> Iterable[Split]:
        """The sharding rules for operands as `infer` gets them. With none, all is gathered."""
        return ()

    @abc.abstractmethod
    def infer(self, *operands: Any, **_: Any) -> tuple[ArraySpec, ...]:
        """The shapes and dtypes of the outputs, from those of the operands.

        Each array is a `Shaped`. It raises ArgumentError for operands that do not fit together.
        """

    @abc.abstractmethod
    def configs(self, device: DeviceInfo, *operands_and_outputs: Any, **_: Any) -> Iterator[Config]:
        """The configurations that can compute this call on `device`, best first.

        Each array is an `ArrayInfo` that `infer` has accepted, and some output is not empty. A
        configuration is hashable and holds no size, so that many shapes share it. A layout that no
        configuration serves raises ArgumentError.
        """

    @abc.abstractmethod
    def build(self, config: Config) -> PrimFunc:
        """The function of a configuration, which may have several launches and workspaces.

        It takes the operands that are not None, the outputs, and then the tensors that `bind` adds.
        """
