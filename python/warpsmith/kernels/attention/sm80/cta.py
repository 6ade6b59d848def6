"""Steps that a CTA takes as a whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from warpsmith import T
from warpsmith.kernels.attention.sm80.config import Spec
from warpsmith.lang.types import Buffer, Expr, Int


@T.inline
def wait_for_inputs(spec: Spec) -> None:
    """With programmatic dependent launch, what precedes this may overlap the previous kernel."""
    if spec.programmatic:
        T.ptx.griddepcontrol.wait()
        T.ptx.griddepcontrol.launch_dependents()


@T.func
def from_first_warp(
    compute: Callable[[], Sequence[Int]], shared: Buffer, thread: Expr
) -> tuple[Expr, ...]:
    """What one warp computes, passed through `shared`, so that the CTA is known to agree on it."""
    count = T.meta_var(shared.shape[0])
    if thread < 32:
        values = compute()
        if thread == 0:
            for i in T.static(range(count)):
                shared[i] = values[i]
    T.cuda.cta_sync()
    return tuple(shared[i] for i in range(count))
