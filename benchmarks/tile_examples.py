"""The short examples in tile primitives, beside their twins in Triton or the library's attention.

Each side runs with the fastest of three numbers of warps, and is then timed afresh. Triton's `exp`
and division are approximate, so ours is also shown with `fast_math`, at the same number of warps.
"""

from __future__ import annotations

import dataclasses
import runpy
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import triton
import triton_twins
from report import OURS, Row
from sustained import race, rotating
from torch.testing import assert_close

import warpsmith as ws

EXAMPLES = Path(__file__).parents[1] / "examples"

Launch = Callable[[], object]


@dataclasses.dataclass
class Case:
    """An example and its twin, which write to the same tensors."""

    name: str
    warps: tuple[int, ...]
    ours: Callable[..., object]  # the kernel, given `warps=`
    arguments: tuple[object, ...]
    twin: Callable[[int], object]  # launches with that many warps
    check: Callable[[Launch], None]  # resets the outputs, launches, and raises if they are wrong


def measure() -> Iterator[Row]:
    torch.manual_seed(0)
    rows = [partial(_twin_row, build) for build in CASES]
    if ws.gpu.current().arch == "sm_90a":
        rows += [partial(_attention_row, causal) for causal in (False, True)]
    for row in rows:
        try:
            yield row()
        except Exception:
            print(f"A case FAILED, and has no row:\n{traceback.format_exc()}", flush=True)


def _attention_row(causal: bool, shape: tuple[int, ...] = (4, 16, 4096, 128)) -> Row:
    exe = ws.compile(_example("attention.py", "attention")(causal=causal), fast_math=True)

    def example(*qkv: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(qkv[0])
        exe(*(x.flatten(0, 1) for x in (*qkv, out)))
        return out

    functions = {OURS: example, "library": partial(ws.kernels.attention, causal=causal)}
    inputs = rotating(lambda: [*torch.randn(3, *shape, device="cuda", dtype=torch.bfloat16)])
    case = "x".join(map(str, shape)) + (", causal" if causal else "")
    flop = 4 * inputs[0][0].numel() * shape[2] / (2 if causal else 1)
    return race("attention example", case, functions, inputs, flop)


def _twin_row(build: Callable[[], Case]) -> Row:
    with torch.device("cuda"):
        case = build()

    def ours(warps: int, fast_math: bool = False) -> Launch:
        return partial(ws.compile(case.ours(warps=warps), fast_math=fast_math), *case.arguments)

    our_warps, our_launch = _fastest(case, ours)
    twin_warps, twin_launch = _fastest(case, lambda warps: partial(case.twin, warps))
    launches = {OURS: our_launch, "Triton": twin_launch, "fast_math": ours(our_warps, True)}
    case.check(launches["fast_math"])
    timings = ws.bench(launches, rounds=9, warmup=2, repeat=10)
    name = f"{case.name}, warps {our_warps} and {twin_warps}"
    return Row("tile examples", name, timings["impls"], spread=max(timings["spread"].values()))


def _fastest(case: Case, launch_with: Callable[[int], Launch]) -> tuple[int, Launch]:
    launches = {str(warps): launch_with(warps) for warps in case.warps}
    for launch in launches.values():
        case.check(launch)
    times = ws.bench(launches, rounds=3, warmup=2, repeat=5)["impls"]
    best = min(times, key=times.get)
    return int(best), launches[best]


def _example(file: str, name: str, **constants: int) -> Callable[..., object]:
    return partial(runpy.run_path(str(EXAMPLES / file))[name].specialize, **constants)


def cross_entropy(rows: int = 4096, classes: int = 32000) -> Case:
    logits = 3 * torch.randn(rows, classes, dtype=torch.bfloat16)
    labels = torch.randint(classes, (rows,), dtype=torch.int32)
    loss, grad = torch.empty(rows), torch.empty_like(logits)
    arguments = logits, labels, loss, grad
    exact = logits.double().requires_grad_()
    losses = torch.nn.functional.cross_entropy(exact, labels.long(), reduction="none")
    losses.sum().backward()

    def twin(warps: int) -> None:
        block = triton.next_power_of_2(classes)
        triton_twins.cross_entropy[(rows,)](*arguments, classes, block, num_warps=warps)

    def check(launch: Launch) -> None:
        loss.fill_(torch.nan)
        grad.fill_(torch.nan)
        launch()
        assert_close(loss.double(), losses.detach(), rtol=1e-4, atol=1e-4)
        assert_close(grad.double(), exact.grad, rtol=2**-7, atol=1e-6)

    ours = _example("cross_entropy.py", "cross_entropy", classes=classes)
    return Case(f"cross-entropy {rows}x{classes}", (8, 16, 32), ours, arguments, twin, check)


def top_k(tokens: int = 32768, experts: int = 256, k: int = 8) -> Case:
    scores = torch.randn(tokens, experts)
    chosen, weights = torch.empty(tokens, k, dtype=torch.int32), torch.empty(tokens, k)
    arguments = scores, chosen, weights
    top, ids = scores.double().sort(dim=1, descending=True, stable=True)

    def twin(warps: int) -> None:
        grid = (triton.cdiv(tokens, warps),)
        triton_twins.route[grid](*arguments, tokens, experts, k, warps, num_warps=warps)

    def check(launch: Launch) -> None:
        chosen.fill_(-1)
        weights.fill_(torch.nan)
        launch()
        assert_close(chosen.long(), ids[:, :k])
        assert_close(weights.double(), top[:, :k].softmax(1), rtol=1e-4, atol=0)

    ours = _example("top_k.py", "route", experts=experts, k=k)
    return Case(f"top-{k} {tokens}x{experts}", (1, 2, 4), ours, arguments, twin, check)


def scan(rows: int = 8192, width: int = 4096) -> Case:
    x, y = torch.randn(rows, width), torch.empty(rows, width)
    exact = x.double().cumsum(1)

    def twin(warps: int) -> None:
        triton_twins.scan[(rows,)](x, y, width, triton.next_power_of_2(width), num_warps=warps)

    def check(launch: Launch) -> None:
        y.fill_(torch.nan)
        launch()
        assert_close(y.double(), exact, rtol=0, atol=1e-3)

    ours = _example("scan.py", "scan", width=width)
    return Case(f"scan {rows}x{width}", (4, 8, 16), ours, (x, y), twin, check)


def dropout(n: int = 2**25, p: float = 0.1) -> Case:
    x = (1 + torch.rand(n)).half()
    y = torch.empty_like(x)
    arguments = x, y, p, 7

    def twin(warps: int) -> None:
        triton_twins.dropout[(triton.cdiv(n, 1024),)](*arguments, n, 1024, num_warps=warps)

    def check(launch: Launch) -> None:
        """The two sides make different floats of Philox's bits, so their masks differ."""
        y.fill_(torch.nan)
        launch()
        assert_close(y.float(), x.float() / (1 - p) * (y != 0), rtol=2**-9, atol=0)
        assert_close((y == 0).double().mean().item(), p, rtol=0, atol=3 / n**0.5)

    return Case(
        f"dropout {n}", (1, 2, 4), _example("dropout.py", "dropout"), arguments, twin, check
    )


def rope(tokens: int = 8192, heads: int = 32, half: int = 64) -> Case:
    rows = tokens * heads
    before = torch.randn(rows, 2 * half, dtype=torch.bfloat16)
    x, positions = before.clone(), torch.randint(4096, (tokens,), dtype=torch.int32)
    angles = torch.outer(torch.arange(4096.0), 1e4 ** -(torch.arange(half) / half))
    tables = angles.cos(), angles.sin()
    arguments = x, positions, *tables
    cos, sin = (table[positions.long()].double().repeat_interleave(heads, 0) for table in tables)
    left, right = before.double().chunk(2, 1)
    exact = torch.cat([left * cos - right * sin, right * cos + left * sin], 1)

    def twin(warps: int) -> None:
        grid = (triton.cdiv(rows, 16),)
        triton_twins.rope[grid](*arguments, rows, heads, half, 16, num_warps=warps)

    def check(launch: Launch) -> None:
        x.copy_(before)
        launch()
        assert_close(x.double(), exact, rtol=2**-7, atol=1e-5)

    ours = _example("rope.py", "rope", heads=heads, half=half)
    return Case(f"RoPE {tokens}x{heads}x{2 * half}", (2, 4, 8), ours, arguments, twin, check)


CASES = [cross_entropy, top_k, scan, dropout, rope]
