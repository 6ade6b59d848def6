"""The timer for kernels as a model runs them: back to back, on cold inputs, at a sustained clock.

Each implementation is captured in a CUDA graph that goes through several sets of inputs, too many
for L2 to hold. It is then replayed for whole turns, which are long enough for the card to settle
at the clock that its power limit allows.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable, Container, Mapping, Sequence

import torch
from report import Row

Inputs = Sequence[torch.Tensor]
Implementation = Callable[..., object]

ROTATED_BYTES = 160e6  # over three times the L2 of an H100
MAX_SETS = 24
MIN_CALLS = 8  # in a graph, so that its own launch counts for little


def rotating(make: Callable[[], Inputs]) -> list[Inputs]:
    """As many results of `make` as keep one another out of L2."""
    sets = [make()]
    while len(sets) < MAX_SETS and len(sets) * sum(x.nbytes for x in sets[0]) < ROTATED_BYTES:
        sets.append(make())
    return sets


class Replay:
    """A graph that calls `function`, which has run before, on each of `inputs` in turn."""

    def __init__(self, function: Implementation, inputs: Sequence[Inputs]) -> None:
        self.calls = len(inputs) * math.ceil(MIN_CALLS / len(inputs))
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            for arguments in itertools.islice(itertools.cycle(inputs), self.calls):
                function(*arguments)

    def microseconds(self, replays: int = 1) -> float:
        """The mean time of a call."""
        began, ended = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        began.record()
        for _ in range(replays):
            self.graph.replay()
        ended.record()
        ended.synchronize()
        return 1000 * began.elapsed_time(ended) / (replays * self.calls)


def take_turns(
    graphs: Mapping[str, Replay], turn_seconds: float = 0.1, rounds: int = 4
) -> dict[str, list[float]]:
    """The microseconds of a call in each round. Every other round goes in the reverse order."""
    replays = {
        name: math.ceil(1e6 * turn_seconds / (graph.microseconds() * graph.calls))
        for name, graph in graphs.items()
    }
    samples: dict[str, list[float]] = {name: [] for name in graphs}
    order = list(graphs)
    for _ in range(rounds):
        for name in order:
            samples[name].append(graphs[name].microseconds(replays[name]))
        order.reverse()
    return samples


def race(
    table: str,
    case: str,
    implementations: Mapping[str, Implementation],
    inputs: Sequence[Inputs],
    flop: float = 0,
    *,
    reference: Implementation | None = None,
    tolerance: float = 1e-2,
    unchecked: Container[str] = (),
) -> Row:
    """Times functions of the same inputs, each of which returns a tensor or a tuple of them.

    First their results must be within `tolerance` of that of `reference`, by relative norm. Without
    a reference, they are compared with the last implementation. Those named in `unchecked` compute
    something else, and are there only for their time.
    """
    expected = _flat((reference or [*implementations.values()][-1])(*inputs[0]))
    for name, function in implementations.items():
        error = ((_flat(function(*inputs[0])) - expected).norm() / expected.norm()).item()
        if name not in unchecked and not error <= tolerance:
            raise SystemExit(f"{table}, {case}: {name} is off by {error:.1e}")
    del expected
    samples = take_turns({name: Replay(each, inputs) for name, each in implementations.items()})
    medians = {name: statistics.median(times) for name, times in samples.items()}
    spread = max((max(times) - min(times)) / medians[name] for name, times in samples.items())
    return Row(table, case, medians, flop, spread)


def _flat(result: object) -> torch.Tensor:
    tensors = result if isinstance(result, tuple | list) else [result]
    return torch.cat([x.float().flatten() for x in tensors])
