"""Triton's autotuner with no clock: it takes the first configuration that fits the GPU."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from triton.runtime.autotuner import Autotuner

from warpsmith.cli.emulated.session import Session
from warpsmith.cli.emulated.triton_driver import dry_run, tensor_behind
from warpsmith.errors import EmulationError, Place

_FASTEST, _SLOWER = [1.0] * 3, [math.inf] * 3
# Configurations add in different orders. This much of the largest value is put down to that.
_LEAST_TOLERANCE = 1e-3


class _Tuning:
    """The choice of a configuration for one call."""

    def __init__(self, session: Session, tuner: Any, keywords: dict[str, Any]) -> None:
        self.arguments = tuner.nargs
        self.chosen: object = None
        self._session, self._code = session, tuner.base_fn.__code__
        self._expected: list[Any] = []
        self._tensors = [
            (name, tensor.data)
            for name, value in {**tuner.nargs, **keywords}.items()
            for tensor in map(tensor_behind, tree_leaves(value))
            if isinstance(tensor, torch.Tensor)
        ]

    def load(self, config: object, launch: Any) -> list[float]:
        """Chooses the configuration, unless it fails to compile or needs too much."""
        token = dry_run.set(True)
        try:
            launch()
        finally:
            dry_run.reset(token)
        self.chosen = config
        return _FASTEST

    def compare(self, config: object, launch: Any) -> list[float]:
        """Runs the configuration, undoes what it wrote, and checks that against the first."""
        storages = [tensor.untyped_storage() for _, tensor in self._tensors]
        saved = [storage.clone() for storage in storages]
        try:
            launch()
            results = [tensor.clone() for _, tensor in self._tensors]
        finally:
            for storage, before in zip(storages, saved, strict=True):
                storage.copy_(before)
        if self.chosen is None:
            self.chosen, self._expected = config, results
            return _FASTEST
        for (name, _), result, expected in zip(self._tensors, results, self._expected, strict=True):
            if difference := _difference(result, expected):
                place = Place(self._code.co_filename, self._code.co_firstlineno, 0, "")
                error = EmulationError(
                    "mismatch",
                    f"configurations of {self._code.co_name} disagree on `{name}`: {difference}",
                    place,
                    buffer=name,
                    help=f"the first value is from ({self.chosen}), and the second from ({config})",
                )
                self._session.record(error)
                raise error
        return _SLOWER


def _difference(result: Any, expected: Any) -> str:
    """Says where they differ by more than rounding, if they do."""
    as_bytes = (x.reshape(-1).contiguous().view(torch.uint8) for x in (result, expected))
    if torch.equal(*as_bytes):
        return ""
    if result.is_floating_point():
        tolerance = max(2 * torch.finfo(result.dtype).eps, _LEAST_TOLERANCE)
        result, expected = result.double(), expected.double()
        # What only one of them wrote may be any number in the other, so it sets no scale.
        scale = torch.minimum(result.abs(), expected.abs()).nan_to_num(0, 0, 0)
        rounded = scale[result != expected]
        limit = tolerance * float(rounded.max()) if rounded.numel() else 0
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


def install(session: Session, compare: bool) -> None:
    """With `compare`, every configuration runs, and all must give the same results."""
    bench = Autotuner._bench

    def choose(tuner: Any, *args: object, config: object, **keywords: Any) -> Any:
        tuning = getattr(tuner, "emulated_tuning", None)
        if tuning is None or tuning.arguments is not tuner.nargs:
            tuning = tuner.emulated_tuning = _Tuning(session, tuner, keywords)
        if tuning.chosen is not None and not compare:
            return _SLOWER
        attempt = tuning.compare if compare else tuning.load
        tuner.do_bench = lambda launch, quantiles: attempt(config, launch)
        return bench(tuner, *args, config=config, **keywords)

    # These choices must not reach the cache of timings, which a real GPU would then believe.
    def skip_cache(tuner: Any, key: object, configs: object, tune: Any) -> bool:
        tune()
        return False

    Autotuner._bench, Autotuner.check_disk_cache = choose, skip_cache
