"""The host section, the ids of threads and CTAs, and the settings of a launch."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

from warpsmith._core import buffer, ir
from warpsmith._core.expr import Expr, Type
from warpsmith.builder.buffers import Buffer
from warpsmith.builder.builder import current
from warpsmith.builder.loops import launch_axis
from warpsmith.errors import CompileError

__all__ = [
    "attr",
    "call_packed",
    "cluster_id",
    "cta_id",
    "cta_id_in_cluster",
    "cta_id_in_pair",
    "device_entry",
    "func_attr",
    "lane_id",
    "launch",
    "launch_options",
    "launch_thread",
    "thread_id",
    "thread_id_in_wg",
    "thread_return",
    "tvm_stack_alloca",
    "warp_id",
    "warp_id_in_wg",
    "warpgroup_id",
    "workspace",
]

_ENCODE_TENSOR_MAP = "runtime.cuTensorMapEncodeTiled"


def device_entry(grid: Any = None, threads: Any = None) -> Any:
    """Ends the host section, which runs on the CPU at each call, and begins the kernel.

    `grid` and `threads` are the extents of `T.cta_id` and `T.thread_id`. It gives the CTA's id.
    """
    current().here().device_entry()
    current().has_launch, current().kernel_depth = True, 0
    return _sized(grid, threads)


def _sized(grid: Any, threads: Any) -> Any:
    place = None if grid is None else cta_id(grid if isinstance(grid, list | tuple) else [grid])
    if threads is not None:
        thread_id(threads if isinstance(threads, list | tuple) else [threads])
    return place


def launch(
    name: str | None = None, *, grid: Any = None, threads: Any = None
) -> contextlib.AbstractContextManager[Any]:
    """`with T.launch():` makes its block a kernel, with its own ids and options.

    It may stand under a host `if` or loop. Launches run in order, on one stream, and one whose grid
    is empty is skipped. `name` becomes part of the kernel's symbol, which profilers show. `grid`
    and `threads` are as for `T.device_entry`, and `as` gives the CTA's id.
    """
    if not isinstance(name, str | None):
        raise CompileError(
            f"T.launch takes a name, not {name!r}",
            help="give the sizes of the launch as grid= and threads=, or with T.cta_id inside it",
        )
    kernel = current().launch(name or "")

    @contextlib.contextmanager
    def sized() -> Iterator[Any]:
        with kernel:
            yield _sized(grid, threads)

    return sized()


def workspace(
    shape: Any, dtype: Any = "float32", zeroed: bool = False, *, strides: Any = None
) -> buffer.Buffer:
    """Global memory that the launches of one call share, until the end of its block.

    It starts at a multiple of 256 bytes, and holds nothing unless it is `zeroed`.
    """
    if not isinstance(zeroed, bool):
        raise CompileError(f"zeroed= is True or False, not {zeroed!r}")
    return current().here().workspace(Buffer(shape, dtype, strides=strides).build(), zeroed)


def launch_options(
    *,
    min_blocks_per_sm: int | None = None,
    max_blocks_per_cluster: int | None = None,
    max_registers: int | None = None,
    dynamic_shared_bytes: int | None = None,
    cooperative: bool | None = None,
    programmatic: bool | None = None,
    movable_wgmma_waits: bool | None = None,
) -> None:
    """Settings of the launch that it stands in. Each is a constant.

    The first two are CUDA's launch bounds, and `max_registers` is a limit in their place. A
    `cooperative` launch has all its CTAs resident at once. A `programmatic` one may start before
    the kernel ahead of it ends, and must call `T.ptx.griddepcontrol.wait()`. `movable_wgmma_waits`
    lets the assembler hoist a `wgmma.wait_group` above the arithmetic before it.
    """
    if current().depth > (current().kernel_depth or 0):
        raise CompileError(
            "a launch's options hold for all its threads, so they cannot be under a run-time "
            "condition or loop",
            help="put them at the top of the kernel, or choose between two launches on the host",
        )
    settings = {
        "tirx.launch_bounds_min_blocks_per_sm": min_blocks_per_sm,
        "tirx.launch_bounds_max_blocks_per_cluster": max_blocks_per_cluster,
        "tirx.max_registers": max_registers,
        "tirx.dyn_smem_bytes": dynamic_shared_bytes,
        "cooperative": cooperative,
        "programmatic": programmatic,
        "movable_wgmma_waits": movable_wgmma_waits,
    }
    attr({key: value for key, value in settings.items() if value is not None})


def _ids(function: str, extents: Any, dtype: Any, preferred: Any = None) -> Any:
    ids = current().here().ids(function, extents, preferred, dtype, -1)
    sizes = extents if isinstance(extents, list | tuple) else [extents]
    with contextlib.suppress(TypeError, CompileError):  # They may be left out, or not constants.
        current().id_counts[function] = math.prod(map(operator.index, sizes))
    return ids[0] if len(ids) == 1 else tuple(ids)


def cta_id(extents: Any = None, dtype: Any = "int32") -> Any:
    """The CTA's place in the grid, one value for each of up to three extents."""
    return _ids("cta_id", extents, dtype)


def cluster_id(extents: Any = None, dtype: Any = "int32") -> Any:
    """The cluster's place in the grid."""
    return _ids("cluster_id", extents, dtype)


def cta_id_in_cluster(extents: Any = None, preferred: Any = None, dtype: Any = "int32") -> Any:
    """The CTA's place in its cluster. The extents are the launch's cluster size."""
    return _ids("cta_id_in_cluster", extents, dtype, preferred)


def cta_id_in_pair(extents: Any = None, dtype: Any = "int32") -> Any:
    """The CTA's rank in its cluster, modulo 2."""
    if extents is not None and list(extents) != [2]:
        raise CompileError(f"a pair has 2 CTAs, not {extents}")
    return _ids("cta_id_in_pair", None, dtype)


def thread_id(extents: Any = None, dtype: Any = "int32") -> Any:
    """The thread's place in its CTA."""
    return _ids("thread_id", extents, dtype)


def warp_id(extents: Any = None, dtype: Any = "int32") -> Any:
    """The warp's place in its CTA."""
    return _ids("warp_id", extents, dtype)


def warpgroup_id(extents: Any = None, dtype: Any = "int32") -> Any:
    """The warpgroup's place in its CTA."""
    return _ids("warpgroup_id", extents, dtype)


def warp_id_in_wg(extents: Any = None, dtype: Any = "int32") -> Any:
    """The warp's place in its warpgroup."""
    return _ids("warp_id_in_wg", extents, dtype)


def thread_id_in_wg(extents: Any = None, dtype: Any = "int32") -> Any:
    """The thread's place in its warpgroup."""
    return _ids("thread_id_in_wg", extents, dtype)


def lane_id(extents: Any = None, dtype: Any = "int32") -> Any:
    """The thread's place in its warp."""
    return _ids("lane_id", extents, dtype)


class _AxisIndex(Expr):
    """An index that may also head a `with` block."""

    def __enter__(self) -> Expr:
        self._block = current().along_axis()
        self._block.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._block.__exit__(*exception)


def launch_thread(thread: str, extent: Any, dtype: Any = "int32") -> Expr:
    """The index along one launch axis, such as "threadIdx.x"; also as `with ... as index:`."""
    return _AxisIndex(launch_axis(current().here(), thread, extent, dtype))


def thread_return() -> None:
    """Ends the thread."""
    current().return_()


def attr(settings: Mapping[str, Any]) -> contextlib.AbstractContextManager[None]:
    """Sets launch bounds, a register limit or the size of dynamic shared memory."""
    for key, value in settings.items():
        current().here().attr(key, value)
    return contextlib.nullcontext()


def func_attr(attrs: Mapping[str, Any]) -> None:
    """As `PrimFunc.with_attr`, from inside the function."""
    current().attrs.update(attrs)


def tvm_stack_alloca(kind: str, count: int) -> Expr:
    """Room for a tensor map, in the host section."""
    if (kind, count) != ("tensormap", 1):
        raise CompileError('the host section can allocate only ("tensormap", 1)')
    return ir.new_tensor_map()


def call_packed(
    function: str, tensor_map: Expr, dtype: str, rank: int, base: Expr, *numbers: Any
) -> None:
    """Encodes a tensor map on the host, at each call. No other function can be called."""
    if function != _ENCODE_TENSOR_MAP:
        raise CompileError(
            f"the host section can call only {_ENCODE_TENSOR_MAP!r}, not {function!r}"
        )
    if not isinstance(tensor_map, Expr) or not isinstance(base, Expr):
        raise CompileError(
            "the arguments begin with a tensor map, a dtype, a rank and a pointer such as A.data"
        )
    name = dtype if isinstance(dtype, str) else Type(dtype).dtype
    current().here().encode_tensor_map(tensor_map, name, int(rank), base, numbers)
