"""Triton's autotuner with no clock: it takes the first configuration that fits the GPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from triton.runtime.autotuner import Autotuner

from warpsmith.cli.emulated.gpu import EmulatedGpu
from warpsmith.cli.emulated.triton_driver import tensor_behind
from warpsmith.errors import EmulationError, Place

_FASTEST, _SLOWER = [1.0] * 3, [math.inf] * 3
# Configurations add in different orders. This much of the largest value is put down to that.
_LEAST_TOLERANCE = 1e-3
# A sum near zero keeps the errors of its terms: this much of their size, up to a limit.
_SUM_TOLERANCE, _MOST_FOR_SUMS = 2e-6, 1e-3


class _Tuning:
    """The trials of one call."""

    def __init__(self, gpu: EmulatedGpu, tuner: Any, arguments: dict[str, Any]) -> None:
        self.chosen: object = None
        self._gpu, self._tuner = gpu, tuner
        self._tensors = [
            (name, tensor.data)
            for name, value in arguments.items()
            for tensor in map(tensor_behind, tree_leaves(value))
            if isinstance(tensor, torch.Tensor)
        ]
        self._before: list[Any] = []
        self._expected: list[Any] = []

    def attempt(self, config: object, launch: Callable[[], None]) -> list[float]:
        """Runs a configuration on the call's tensors as they were, and checks it by the first."""
        self._before = self._before or self._results()
        for (_, tensor), before in zip(self._tensors, self._before, strict=True):
            if not _same_bytes(tensor, before):
                tensor.copy_(before)
        results: list[Any] = []
        restore = self._tuner.post_hook

        def keep_results(*args: object, **keywords: object) -> None:
            results.extend(self._results())
            restore(*args, **keywords)

        self._tuner.post_hook = keep_results
        try:
            launch()
        finally:
            self._tuner.post_hook = restore
        if self.chosen is None:
            self.chosen, self._expected = config, results
            return _FASTEST
        hint = f"the first value is from ({self.chosen}), and the second from ({config})"
        self._check(results, "configurations", hint)
        return _SLOWER

    def check_last_run(self) -> None:
        """The launch that counts comes after the trials, and must not depend on them."""
        if self.chosen is not None:
            hint = "the autotuner repeats a kernel: give it reset_to_zero or restore_value"
            self._check([tensor for _, tensor in self._tensors], "repeated runs", hint)

    def _results(self) -> list[Any]:
        return [tensor.clone() for _, tensor in self._tensors]

    def _check(self, results: list[Any], runs: str, hint: str) -> None:
        code = self._tuner.base_fn.__code__
        norms = [
            float(x.double().nan_to_num(0, 0, 0).norm())
            for x, after in zip(self._before, self._expected, strict=True)
            if x.is_floating_point() and _same_bytes(x, after)
        ]
        for (name, _), result, expected in zip(self._tensors, results, self._expected, strict=True):
            if difference := _difference(result, expected, max(norms, default=0)):
                cause = f"{runs} of {code.co_name} disagree on `{name}`: {difference}"
                place = Place(code.co_filename, code.co_firstlineno, 0, "")
                error = EmulationError("mismatch", cause, place, buffer=name, help=hint)
                self._gpu.record(error)
                raise error


def _same_bytes(*pair: Any) -> bool:
    copies = (x.clone(memory_format=torch.contiguous_format) for x in pair)
    return bool(torch.equal(*(x.as_strided([x.numel()], [1]).view(torch.uint8) for x in copies)))


def _difference(result: Any, expected: Any, input_norm: float) -> str:
    """Says where they differ by more than rounding, if they do."""
    if _same_bytes(result, expected):
        return ""
    if result.is_floating_point():
        tolerance = max(2 * torch.finfo(result.dtype).eps, _LEAST_TOLERANCE)
        result, expected = result.double(), expected.double()
        # What only one of them wrote may be any number in the other, so it sets no scale.
        scale = torch.minimum(result.abs(), expected.abs()).nan_to_num(0, 0, 0)
        rounded = scale[result != expected]
        limit = tolerance * float(rounded.max()) if rounded.numel() else 0
        limit += min(_SUM_TOLERANCE * input_norm / math.sqrt(result.numel()), _MOST_FOR_SUMS)
        wrong = ~torch.isclose(result, expected, rtol=0, atol=limit, equal_nan=True)
    else:
        wrong = result != expected
    if not wrong.any():
        return ""
    at = tuple(wrong.nonzero()[0].tolist())
    return (
        f"{int(wrong.sum())} of {wrong.numel()} elements differ, "
        f"and {list(at)} is {expected[at].item():g} or {result[at].item():g}"
    )


def _variant(arguments: dict[str, Any]) -> str:
    """What may change the path that a kernel takes, though it be outside the autotuner's key."""
    values = map(tensor_behind, tree_leaves({**arguments, "grid": None}))
    return repr(
        [
            (x.dtype, x.shape, x.stride()) if isinstance(x, torch.Tensor) else x
            for x in values
            if not isinstance(x, float)
        ]
    )


def install(gpu: EmulatedGpu, compare: bool) -> None:
    """With `compare`, every configuration runs, and all must give the same results."""
    run, bench = Autotuner.run, Autotuner._bench
    seen: set[tuple[object, str]] = set()

    def run_checked(tuner: Any, *args: object, **keywords: Any) -> Any:
        arguments = {**dict(zip(tuner.arg_names, args, strict=False)), **keywords}
        if compare and (variant := (tuner, _variant(arguments))) not in seen:
            seen.add(variant)
            tuner.cache.clear()
        with gpu.lock:
            tuner.tuning = _Tuning(gpu, tuner, arguments)
            try:
                kernel = run(tuner, *args, **keywords)
                tuner.tuning.check_last_run()
            finally:
                del tuner.tuning
        return kernel

    def choose(tuner: Any, *args: object, config: object, **keywords: Any) -> Any:
        if not hasattr(tuner, "tuning"):  # A subclass with a `run` of its own times them itself.
            vars(tuner).pop("do_bench", None)
            return bench(tuner, *args, config=config, **keywords)
        if tuner.tuning.chosen is not None and not compare:
            return _SLOWER
        tuner.do_bench = lambda launch, quantiles: tuner.tuning.attempt(config, launch)
        profiled = len(gpu.profiled)
        times = bench(tuner, *args, config=config, **keywords)
        if times is _FASTEST:  # It is profiled when it runs again.
            del gpu.profiled[profiled:]
        return times

    # These choices must not reach the cache of timings, which a real GPU would then believe.
    def skip_cache(tuner: Any, key: object, configs: object, tune: Any) -> bool:
        tune()
        return False

    Autotuner.run, Autotuner._bench, Autotuner.check_disk_cache = run_checked, choose, skip_cache
