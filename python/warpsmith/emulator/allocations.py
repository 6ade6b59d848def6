"""Which host arrays an emulated device can reach, and at which addresses."""

from __future__ import annotations

import collections
import dataclasses
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from warpsmith._core.emulator import MAX_ARRAYS, Region, array_address
from warpsmith.errors import ArgumentError

# Host allocators align to this, so an array that starts off such a boundary still does.
_KEPT_ALIGNMENT = 16
# The addresses of so many freed arrays are not given out again, so that a late use is reported.
_QUARANTINE = 256


class View(NamedTuple):
    """The host's bytes that an array reaches over."""

    start: int
    stop: int
    writable: bool

    def region(self, name: str, shift: int) -> Region:
        return Region(name, self.start, self.stop - self.start, self.writable, self.start + shift)

    def joined(self, other: View) -> View:
        return View(min(self.start, other.start), max(self.stop, other.stop), self.writable)


def is_array(value: object) -> bool:
    """Whether it is a NumPy array or a torch tensor."""
    return isinstance(value, np.ndarray) or hasattr(value, "untyped_storage")


def locate(array: Any, name: str) -> tuple[int, View]:
    """The host address of the first element, and the array's bytes."""
    if isinstance(array, np.ndarray):
        if array.dtype.hasobject:
            raise ArgumentError(f"{name} holds Python objects, not numbers")
        first, strides, writable = array.ctypes.data, array.strides, array.flags.writeable
    elif is_array(array) and array.device.type == "cpu":
        first, writable = array.data_ptr(), True
        strides = tuple(stride * array.itemsize for stride in array.stride())
    else:
        raise ArgumentError(f"{name} must be a NumPy array or a torch tensor on the CPU")
    if 0 in array.shape:
        return first, View(first, first, writable)
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, strides, strict=True)]
    start = first + sum(reach for reach in reaches if reach < 0)
    view = View(start, start + sum(map(abs, reaches)) + array.itemsize, writable)
    if not isinstance(array, np.ndarray) and view.stop > _bytes_of(array.untyped_storage()).stop:
        raise ArgumentError(f"{name} reaches past the end of its storage, which has been resized")
    return first, view


def _owner_of(array: Any) -> Any:
    """What keeps the memory alive: the first of a chain of NumPy views, or a torch storage."""
    owner = array
    while (array := getattr(array, "base", None)) is not None:
        if is_array(array):
            owner = array
    return owner if isinstance(owner, np.ndarray) else owner.untyped_storage()


def _bytes_of(owner: Any) -> View:
    if isinstance(owner, np.ndarray):
        return locate(owner, "the array's base")[1]
    return View(owner.data_ptr(), owner.data_ptr() + owner.nbytes(), True)


@dataclasses.dataclass
class Allocation:
    """The memory of one owner. A kernel may use only the views of it that the device was given."""

    owner: weakref.ref[Any]
    extent: View
    number: int  # of its range of addresses, which it shares with any that overlap it
    shift: int  # from the host's addresses to the device's
    name: str = ""
    # Those whose addresses were asked for, with their names.
    views: dict[View, str] = dataclasses.field(default_factory=dict)
    # All that launches have been given, since a kernel may have stored a pointer to it.
    passed: View | None = None

    def live_owner(self) -> Any:
        """None if the memory has been freed, or a torch storage has moved."""
        owner = self.owner()
        is_in_place = isinstance(owner, np.ndarray | None) or _bytes_of(owner) == self.extent
        return owner if is_in_place else None


class Argument(NamedTuple):
    """An array that a launch is given."""

    allocation: Allocation
    view: View
    name: str


class Allocations:
    """The arrays that a device has seen. None is kept alive."""

    def __init__(self) -> None:
        self._live: dict[int, Allocation] = {}  # by the id of the owner
        self._freed: collections.OrderedDict[int, Region] = collections.OrderedDict()
        self._spare_numbers: list[int] = []
        self._numbers = 0

    def holding(self, array: Any) -> Allocation:
        owner = _owner_of(array)
        known = self._live.get(id(owner))
        if known is None or known.live_owner() is not owner:
            known = self._live[id(owner)] = self._place(owner)
        return known

    def has_address(self, address: int) -> bool:
        """Whether it lies in an array or at its end, or did until that was freed."""
        return any(
            each.extent.start <= address - each.shift <= each.extent.stop
            for each in self._live.values()
        ) or any(region.address == address for region in self._freed.values())

    def regions(
        self, arguments: Sequence[Argument], follows_pointers: bool
    ) -> tuple[list[Region], list[object]]:
        """What a launch may use, its own arguments first; and the owners, for it to hold."""
        owners = self._sweep()
        regions = [view.region(name, allocation.shift) for allocation, view, name in arguments]
        given = {id(argument.allocation) for argument in arguments}
        for each in self._live.values():
            if follows_pointers or id(each) not in given:
                regions += [view.region(name, each.shift) for view, name in each.views.items()]
            if each.passed is not None and id(each) not in given:
                regions.append(each.passed.region(each.name, each.shift))
        return [*regions, *self._freed.values()], owners

    def _place(self, owner: Any) -> Allocation:
        self._sweep()
        extent = _bytes_of(owner)
        places = {
            (other.number, other.shift)
            for other in self._live.values()
            if other.extent.start < extent.stop and extent.start < other.extent.stop
        }
        if len(places) > 1:
            raise ArgumentError(
                "this array overlaps two others that already have addresses far apart: "
                "give the device the whole array before its parts"
            )
        if not places:
            number = self._take_number()
            origin = extent.start // _KEPT_ALIGNMENT * _KEPT_ALIGNMENT
            places.add((number, array_address(number) - origin))
        return Allocation(weakref.ref(owner), extent, *places.pop())

    def _take_number(self) -> int:
        if self._spare_numbers:
            return self._spare_numbers.pop()
        if self._numbers == MAX_ARRAYS:
            raise ArgumentError(f"an emulated device can hold {MAX_ARRAYS} arrays at once")
        self._numbers += 1
        return self._numbers - 1

    def _sweep(self) -> list[object]:
        """Forgets what has been freed, and gives the owners of the rest."""
        owners = {key: each.live_owner() for key, each in self._live.items()}
        dead = [self._live.pop(key) for key, owner in owners.items() if owner is None]
        in_use = {each.number for each in self._live.values()} if dead else set()
        for each in dead:
            if each.number not in in_use:
                address = each.extent.start + each.shift
                self._freed[each.number] = Region(f"{each.name} (freed)", 0, 0, False, address)
        while len(self._freed) > _QUARANTINE:
            self._spare_numbers.append(self._freed.popitem(last=False)[0])
        return list(owners.values())
