"""`ws.autotune`: finds the fastest values of a kernel's `T.constexpr` parameters by trying them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import itertools
import math
import os
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import Progress

from warpsmith import cache, gpu, nvrtc
from warpsmith._core.runtime import emulation
from warpsmith.builder.function import PrimFunc
from warpsmith.errors import ArgumentError, CompileError, EmulationError
from warpsmith.executable import Executable, compile
from warpsmith.parser.decorators import Jit
from warpsmith.runtime import arrays
from warpsmith.runtime.tensor_map import array_behind
from warpsmith.tools.bench import bench
from warpsmith.tools.trials import Results, Trials, difference, takes_tickets

__all__ = ["Tuned", "autotune"]

Config = dict[str, Any]
Space = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]]


class _Winner(NamedTuple):
    config: Config
    executable: Executable


class _Agreement(NamedTuple):
    names: tuple[str, ...] | None
    tolerance: float | None


def autotune(
    space: Space,
    *,
    key: Callable[..., Hashable] | None = None,
    cost: Callable[..., float] | None = None,
    compare: Collection[str] | None = None,
    tolerance: float | None = None,
    restore: Callable[..., Iterable[Any]] | None = None,
    arch: str | None = None,
    fast_math: bool = False,
) -> Callable[[Jit], Tuned]:
    """Decorates a `@T.jit` kernel, so that a call launches the best configuration in `space`.

    `space` is a list of dictionaries of constants, or a dictionary of lists to try in every
    combination. The search is made once for each GPU model and `key(*args)`, by default the arrays'
    dtypes, shapes and strides, and its winner is kept in the kernel cache. The best is the one with
    the least device time or, if it is given, the least `cost(executable, *args)`. `arch` and
    `fast_math` are those of `ws.compile`.

    A configuration whose result disagrees with the others' is passed over. `compare` names the
    parameters that hold the result, by default all that are written, and `tolerance` is the
    relative difference that floats may have, by default what rounding explains.

    Trials leave the arguments as they were. If the kernel writes other arrays, through a table of
    addresses say, `restore(*args)` returns those.
    """
    configs = _expand(space)
    if isinstance(compare, str):
        raise TypeError(f"compare is a list of parameters' names, such as [{compare!r}]")
    agreement = _Agreement(None if compare is None else tuple(sorted(compare)), tolerance)
    return lambda kernel: Tuned(
        kernel, configs, key or _layouts, cost, agreement, restore, arch, fast_math
    )


class Tuned:
    """A kernel that `ws.autotune` has decorated. A call passes the other constants by keyword."""

    def __init__(
        self,
        kernel: Jit,
        configs: list[Config],
        key: Callable[..., Hashable],
        cost: Callable[..., float] | None,
        agreement: _Agreement,
        restore: Callable[..., Iterable[Any]] | None,
        arch: str | None,
        fast_math: bool,
    ) -> None:
        if not isinstance(kernel, Jit):
            raise TypeError(f"ws.autotune takes a @T.jit kernel, not {type(kernel).__name__}")
        functools.update_wrapper(self, kernel, updated=())
        self.kernel = kernel
        self._configs, self._key, self._cost, self._restore = configs, key, cost, restore
        self._agreement, self._arch, self._fast_math = agreement, arch, fast_math
        self._winners: dict[Hashable, _Winner] = {}

    def __call__(self, *args: Any, **constants: Any) -> None:
        """Launches the best configuration for these arguments."""
        self._winner(args, constants).executable(*args)

    def best(self, *args: Any, **constants: Any) -> Config:
        """The constants that a call with these arguments would use. Arrays keep their contents."""
        return dict(self._winner(args, constants).config)

    def candidates(self, **constants: Any) -> list[PrimFunc]:
        """The kernels of the configurations that can be parsed with these constants."""
        search = _Search(self.kernel, self._configs, constants)
        if not search.kernels:
            raise search._refusals[0]
        return list(search.kernels.values())

    def __reduce__(self) -> str:
        return self.kernel.__reduce__()

    def _winner(self, args: Sequence[Any], constants: Config) -> _Winner:
        constants = self.kernel.constants_for(args, **constants)
        place = next((x.device for x in _arrays(args)), None)
        # By their text, since 1, 1.0 and True are equal but make different kernels.
        case = place, emulation.get(), self._key(*args), repr(constants)
        winner = self._winners.get(case)
        if winner is None or self._is_stale(winner, constants):
            with contextlib.nullcontext() if place is None else gpu.use_device(place):
                winner = self._winners[case] = self._recall_or_search(args, constants, place)
        return winner

    def _is_stale(self, winner: _Winner, constants: Config) -> bool:
        """Whether something that the kernel reads, such as a global, has changed since."""
        try:
            kernel = self.kernel.specialize(**constants, **winner.config)
        except CompileError:
            return True
        tuned = winner.executable.function
        return kernel is not tuned and kernel.script() != tuned.script()

    def _recall_or_search(
        self, args: Sequence[Any], constants: Config, place: int | None
    ) -> _Winner:
        block = emulation.get()
        if place is None and self._cost is None and block is None:
            raise ArgumentError(
                "ws.autotune times kernels on GPU arrays; without any, give it cost=, or call it "
                "inside ws.emulating"
            )
        device = None if place is None else gpu.Gpu.at(place)
        arch = self._arch or (device.arch if device else block and block.arch)
        search = _Search(self.kernel, self._configs, constants)
        build = functools.partial(compile, arch=arch, fast_math=self._fast_math)

        # The kernels' own text is in the key, so that any edit, even to a global, is a new search.
        facts = (
            (device and device.name, arch, self._fast_math, nvrtc.version()),
            (self._key(*args), _fingerprint(self._cost), self._agreement),
            [(index, kernel.script()) for index, kernel in search.kernels.items()],
        )
        name = f"autotune {hashlib.sha256(repr(facts).encode()).hexdigest()}"
        disk = cache.opened()
        if disk and (kept := disk.load_note(name)):
            return _Winner(self._configs[int(kept)], build(search.kernels[int(kept)]))
        built = search.compile(build)
        others = list(self._restore(*args)) if self._restore else None
        trials = Trials(built.values(), args, others, device)

        def cost(executable: Executable) -> float:
            trials.restore()
            if self._cost:
                return self._cost(executable, *args)
            return _device_time(lambda: executable(*args), trials.queue_restore)

        try:
            agreeing = search.agreeing(built, trials, self._agreement)
            # The emulator has no clock, so there the first that gives the right result serves.
            index = search.cheapest(agreeing, cost) if device or self._cost else min(agreeing)
        finally:
            trials.restore()
        if disk:
            disk.store_note(name, str(index))
        return _Winner(self._configs[index], built[index])


class _Search:
    """Tries configurations, passing over those that are refused."""

    def __init__(self, kernel: Jit, configs: list[Config], constants: Config) -> None:
        self._name, self._configs = inspect.unwrap(kernel).__name__, configs
        self._refusals: dict[int, Exception] = {}
        self._console = Console(stderr=True)
        self.kernels: dict[int, PrimFunc] = {}
        for index, config in enumerate(configs):
            if tuned := sorted(config.keys() & constants.keys()):
                raise TypeError(f"{self._name}: {tuned[0]} is being tuned, so a call cannot set it")
            with self._passing_over(index):
                self.kernels[index] = kernel.specialize(**constants, **config)

    def compile(self, build: Callable[[PrimFunc], Executable]) -> dict[int, Executable]:
        """The executables, by the numbers of their configurations."""
        built = {}
        # NVRTC runs without the interpreter's lock, so threads are enough.
        with ThreadPoolExecutor(os.cpu_count()) as pool, self._progress() as progress:
            jobs = {index: pool.submit(build, kernel) for index, kernel in self.kernels.items()}
            for index in progress.track(jobs, description=f"compiling {self._name}"):
                with self._passing_over(index):
                    built[index] = jobs[index].result()
        return built

    def agreeing(
        self, built: dict[int, Executable], trials: Trials, agreement: _Agreement
    ) -> dict[int, Executable]:
        """Those of `built` that give the commonest result."""
        params = {param.name for each in built.values() for param in each.function.ir.params}
        if built and (unknown := sorted(set(agreement.names or ()) - params)):
            raise TypeError(f"{self._name} has no parameter {unknown[0]} to compare")
        any_order = any(map(takes_tickets, built.values()))
        differ = functools.partial(difference, tolerance=agreement.tolerance, any_order=any_order)
        groups: list[tuple[Results, list[int]]] = []
        with self._progress() as progress:
            for index in progress.track(built, description=f"checking {self._name}"):
                with self._passing_over(index):
                    results = trials.results(built[index], agreement.names)
                    for other, members in groups:
                        if not differ(results, other):
                            members.append(index)
                            break
                    else:
                        groups.append((results, [index]))
        if not groups:
            raise self._refusals[0]
        (common, winners), *others = sorted(groups, key=lambda group: -len(group[1]))
        for results, members in others:
            where = differ(results, common)
            if len(members) == len(winners):
                raise ArgumentError(
                    f"{self._name}: {self._label(members[0])} and {self._label(winners[0])} give "
                    f"different results, and neither is the commoner: {where}. If both are right, "
                    "give ws.autotune a tolerance=, or name the arrays that matter in compare="
                )
            for index in members:
                self._refusals[index] = ArgumentError(f"it disagrees with the others: {where}")
        return {index: built[index] for index in winners}

    def cheapest(self, built: dict[int, Executable], cost: Callable[[Executable], float]) -> int:
        """The number of the configuration that costs least."""
        costs: dict[int, float] = {}
        with self._progress() as progress:
            for index in progress.track(built, description=f"measuring {self._name}"):
                with self._passing_over(index):
                    costs[index] = _comparable(cost(built[index]))
        if not costs:
            raise self._refusals[0]
        best = min(costs, key=costs.__getitem__)
        self._console.out(self._summary(best, costs), highlight=False)
        return best

    def _progress(self) -> Progress:
        quiet = not self._console.is_terminal
        return Progress(console=self._console, transient=True, disable=quiet)

    def _summary(self, best: int, costs: dict[int, float]) -> str:
        lines = [
            f"{self._name}: {self._label(best)} is the best of {len(costs)}, at {costs[best]:.4g}"
        ]
        for index, error in sorted(self._refusals.items()):
            lines.append(f"  passed over {self._label(index)}: {getattr(error, 'cause', error)}")
        return "\n".join(lines)

    def _label(self, index: int) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._configs[index].items())

    @contextlib.contextmanager
    def _passing_over(self, index: int) -> Iterator[None]:
        try:
            yield
        except (CompileError, ArgumentError, EmulationError) as error:
            self._refusals[index] = error


def _comparable(cost: float) -> float:
    """A NaN would win whenever it came first."""
    if math.isnan(cost):
        raise ArgumentError("its cost is NaN")
    return cost


def _expand(space: Space) -> list[Config]:
    if isinstance(space, Mapping):
        for name, values in space.items():
            if isinstance(values, str) or not isinstance(values, Sequence):
                raise TypeError(f"ws.autotune needs a list of values for {name}, not {values!r}")
        space = [dict(zip(space, row, strict=True)) for row in itertools.product(*space.values())]
    if not isinstance(space, Sequence) or not all(isinstance(each, Mapping) for each in space):
        raise TypeError('ws.autotune takes what to try, as in @ws.autotune({"TILE": [64, 128]})')
    if not any(space):
        raise ValueError("ws.autotune has no configuration to try")
    return [dict(config) for config in space]


def _arrays(args: Sequence[Any]) -> list[arrays.ArrayInfo]:
    """The arrays among the arguments, also those behind tensor maps."""
    emulated = emulation.get() is not None
    return [
        arrays.describe(x, f"argument {number}", on_host=emulated or isinstance(x, np.ndarray))
        for number, x in enumerate(map(array_behind, args), 1)
        if hasattr(x, "__dlpack__") and not isinstance(x, np.generic)
    ]


def _layouts(*args: Any) -> Hashable:
    return tuple((x.dtype, x.shape, x.strides, x.address % 16) for x in _arrays(args))


def _fingerprint(cost: Callable[..., float] | None) -> object:
    """What tells one cost from another in any process: its code, and the plain values it reads."""
    if not inspect.isfunction(cost):
        return repr(cost)
    code, outside = cost.__code__, inspect.getclosurevars(cost)
    values = [
        *code.co_consts,
        *(cost.__defaults__ or ()),
        *outside.nonlocals.values(),
        *outside.globals.values(),
    ]
    return code.co_code, code.co_names, [x for x in values if isinstance(x, int | float | str)]


def _device_time(launch: Callable[[], None], reset: Callable[[], None]) -> float:
    timings = bench({"": launch}, rounds=3, warmup=2, repeat=10, reset=reset)
    return float(timings["impls"][""])
