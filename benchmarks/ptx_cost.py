"""What `T.ptx` costs while a kernel is being read: importing, first use, and each later call.

python benchmarks/ptx_cost.py
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import timeit

from warpsmith import T
from warpsmith._core import expr, ptx


def fresh_process_ms(setup: str, statement: str, runs: int = 15) -> float:
    """The median CPU time of `statement` in a new process that has run `setup`."""
    clock = "time.process_time()"
    program = f"import time; {setup}; start = {clock}; {statement}; print({clock} - start)"
    command = [sys.executable, "-c", program]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(runs)) * 1e3


def scalar(dtype: str) -> expr.Expr:
    return expr.load(dtype, expr.var("x", expr.Type(dtype, "local")), 0)


def main() -> None:
    for statement in ("import warpsmith", "from warpsmith import T"):
        print(f"{fresh_process_ms('import numpy', statement):7.2f} ms  {statement}, after NumPy")
    first_use = fresh_process_ms("from warpsmith import T", "T.ptx.ld.global_.v4.f32")
    print(f"{first_use:7.2f} ms  first use of T.ptx.ld.global_.v4.f32")

    f, u, wide = scalar("float32"), scalar("uint32"), scalar("uint64")
    pointer = expr.var("p", expr.Type("float32", "global"))
    tensor_copy = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
    product = "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16"
    calls = {
        "add.rn.f32": (f, f, f),
        "ld.global.v4.f32": (f, f, f, f, pointer),
        "mov.b64": (wide, f, f),
        "mbarrier.try_wait.parity.shared.b64": (u, u, 0),
        tensor_copy: (u, pointer, 0, 64, u),
        product: (*[f] * 128, wide, wide, True, 1, 1, 0, 0),
    }
    for spelling, operands in calls.items():
        chain = ".".join(ptx.escape_token(word) for word in spelling.split("."))
        timer = timeit.Timer(f"T.ptx.{chain}(*operands)", globals={"T": T, "operands": operands})
        seconds = min(timer.repeat(repeat=100, number=200)) / 200
        print(f"{seconds * 1e6:7.2f} us  {spelling}, {len(operands)} operands")


if __name__ == "__main__":
    main()
