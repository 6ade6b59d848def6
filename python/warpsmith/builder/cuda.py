"""CUDA's everyday functions, and raw CUDA.

Inside a class, where Python mangles `__name`, write the shuffles and `__activemask` with one
underscore.
"""

from __future__ import annotations

import math
import types
from collections.abc import Sequence
from typing import Any

from warpsmith._core import expr, ir
from warpsmith._core.buffer import Buffer, Region
from warpsmith._core.expr import Expr, Type
from warpsmith.builder.builder import called, current
from warpsmith.builder.intrinsics import Intrinsic, address_of
from warpsmith.errors import CompileError

ffs_u32 = Intrinsic("cuda.ffs_u32", "The place of the lowest set bit, from 1; 0 if there is none.")
fdividef = Intrinsic("cuda.fdividef", "CUDA's fast, approximate `x / y`.")
exp2_approx = Intrinsic("cuda.exp2_approx", "`2 ** x` in one instruction. It flushes subnormals.")
tanh_approx = Intrinsic("cuda.tanh_approx", "`tanh(x)` in one instruction, to 11 bits or more.")
rcp_approx = Intrinsic("cuda.rcp_approx", "`1 / x` in one instruction. It flushes subnormals.")
elect_sync = Intrinsic("cuda.elect_sync", "Nonzero in one lane of the warp. All 32 must call it.")
__shfl_sync = _shfl_sync = Intrinsic(
    "cuda.__shfl_sync", "The `value` of lane `lane`, in each group of `width`."
)
__shfl_xor_sync = _shfl_xor_sync = Intrinsic(
    "cuda.__shfl_xor_sync", "The `value` of the lane whose number is this one's xor `lane`."
)
__shfl_up_sync = _shfl_up_sync = Intrinsic(
    "cuda.__shfl_up_sync", "The `value` of the lane that is `lane` below this one."
)
__shfl_down_sync = _shfl_down_sync = Intrinsic(
    "cuda.__shfl_down_sync", "The `value` of the lane that is `lane` above this one."
)
__activemask = _activemask = Intrinsic(
    "cuda.__activemask", "A bit for each lane that is running with this one."
)
any_sync = Intrinsic("cuda.any_sync", "Whether `pred` holds in any lane of `mask`.")
all_sync = Intrinsic("cuda.all_sync", "Whether `pred` holds in every lane of `mask`.")
ballot_sync = Intrinsic("cuda.ballot_sync", "A bit for each lane of `mask` in which `pred` holds.")
reduce_add_sync_u32 = Intrinsic(
    "cuda.reduce_add_sync_u32", "The sum over the lanes of `mask`, in one instruction."
)
reduce_min_sync_u32 = Intrinsic(
    "cuda.reduce_min_sync_u32", "The minimum over the lanes of `mask`, in one instruction."
)
syncthreads_and = Intrinsic(
    "cuda.syncthreads_and", "A CTA barrier that says whether `cond` holds in every thread."
)
syncthreads_or = Intrinsic(
    "cuda.syncthreads_or", "A CTA barrier that says whether `cond` holds in any thread."
)
_warp_reduce = Intrinsic("cuda.warp_reduce")
_cta_reduce = Intrinsic("cuda.cta_reduce")
cta_sync = Intrinsic("cuda.cta_sync", "The barrier of the CTA, `__syncthreads`.")
warp_sync = Intrinsic("cuda.warp_sync", "The barrier of the warp, `__syncwarp`.")
thread_fence = Intrinsic("cuda.thread_fence", "Orders this thread's accesses for the whole GPU.")
cluster_sync = Intrinsic("cuda.cluster_sync", "The barrier of the cluster.")
warpgroup_sync = Intrinsic(
    "cuda.warpgroup_sync", "Joins 128 threads at the named barrier `bar_no`, from 1 to 15."
)
grid_sync = Intrinsic("cuda.grid_sync", "The barrier of the grid. It makes the launch cooperative.")
mbarrier_wait = Intrinsic(
    "cuda.mbarrier_wait", "Waits until the mbarrier's phase of this parity is complete."
)
mbarrier_wait_acquire_cluster = Intrinsic(
    "cuda.mbarrier_wait_acquire_cluster",
    "As `mbarrier_wait`, and acquires what the whole cluster released.",
)
trap_when_assert_failed = Intrinsic(
    "cuda.trap_when_assert_failed", "Stops the kernel unless `cond` holds."
)
nano_sleep = Intrinsic("cuda.nano_sleep", "Suspends the thread for about `ns` nanoseconds.")
clock64 = Intrinsic("cuda.clock64", "The SM's cycle counter.")
thread_rank = Intrinsic("cuda.thread_rank", "The thread's flat index in its CTA, with x fastest.")
mov_sreg32 = Intrinsic("cuda.mov_sreg32", "`mov_sreg` of 32 bits.")
mov_sreg64 = Intrinsic("cuda.mov_sreg64", "`mov_sreg` of 64 bits.")
atomic_add = Intrinsic(
    "cuda.atomic_add", "Adds `value` at `ptr` atomically, and gives the old value."
)
atomic_cas = Intrinsic(
    "cuda.atomic_cas",
    "Stores `new_val` if `ptr` holds `old_val`, atomically, and gives the old value.",
)
load_read_only = Intrinsic(
    "cuda.load_read_only", "The element at a global pointer, by `ld.global.nc`."
)
printf = Intrinsic("cuda.printf", "Prints from each calling thread, with C's formats.")
cvta_generic_to_shared = Intrinsic(
    "cuda.cvta_generic_to_shared", "The 32-bit shared address of a pointer."
)
sm100_2sm_leader_smem_addr = Intrinsic(
    "cuda.sm100_2sm_leader_smem_addr",
    "The shared address of the same place in the even CTA of a pair.",
)
make_float2 = Intrinsic("cuda.make_float2", "Two float32 in a uint64, with `x` in the low half.")
float2_x = Intrinsic("cuda.float2_x", "The low float32 of a pair.")
float2_y = Intrinsic("cuda.float2_y", "The high float32 of a pair.")
float22bfloat162_rn = Intrinsic(
    "cuda.float22bfloat162_rn", "Rounds two float32 to two bfloat16 in a uint32."
)
float22bfloat162_rn_from_float2 = Intrinsic(
    "cuda.float22bfloat162_rn_from_float2", "Rounds a pair of float32 to two bfloat16 in a uint32."
)
bfloat1622float2 = Intrinsic("cuda.bfloat1622float2", "Widens two bfloat16 to a pair of float32.")
fadd2_rn = Intrinsic("cuda.fadd2_rn", "Adds two pairs of float32. It needs sm_100.")
fmul2_rn = Intrinsic("cuda.fmul2_rn", "Multiplies two pairs of float32. It needs sm_100.")
hmin2 = Intrinsic("cuda.hmin2", "The minima of two pairs of bfloat16.")
hmax2 = Intrinsic("cuda.hmax2", "The maxima of two pairs of bfloat16.")
fp8x4_e4m3_from_float4 = Intrinsic(
    "cuda.fp8x4_e4m3_from_float4", "Rounds four float32 to four e4m3 in a uint32, `x` lowest."
)
float22half2 = Intrinsic(
    "cuda.float22half2", "Stores the two float32 at `src` as float16 at `dst`."
)
half8tofloat8 = Intrinsic(
    "cuda.half8tofloat8", "Stores the eight float16 at `src` as float32 at `dst`."
)
float8tohalf8 = Intrinsic(
    "cuda.float8tohalf8", "Stores the eight float32 at `src` as float16 at `dst`."
)
get_tmem_addr = Intrinsic(
    "cuda.get_tmem_addr", "The tensor-memory address that is so many lanes and columns past `addr`."
)
runtime_instr_desc = Intrinsic(
    "cuda.runtime_instr_desc", "Sets both scale-factor ids in the instruction descriptor at `desc`."
)
rebind = Intrinsic(
    "cuda.rebind", "Keeps the compiler from moving uses of `count` registers across this point."
)


def _reduced(value: Any, op: str) -> Expr:
    """As in Python, a sum of bools counts them."""
    term = expr.convert(value[(0,) * len(value.shape)] if isinstance(value, Buffer) else value)
    if op == "sum" and term.dtype.startswith("bool"):
        return expr.cast(term, term.dtype.replace("bool", "int32"))
    return term


def _holds(wide: str, narrow: str) -> bool:
    """Whether every value of the dtype `narrow` is one of `wide`."""
    to, given = Type(wide), Type(narrow)
    if wide == narrow or narrow == "bool":
        return True
    if to.is_float:
        return to.bits > given.bits and (to.bits >= 32 or not given.is_float)
    keeps_sign = narrow.startswith("uint") or wide.startswith("int")
    return not given.is_float and keeps_sign and to.bits > given.bits


def warp_reduce(value: Any, op: str, width: Any = 32) -> Expr:
    """The "sum", "max" or "min", as for `warp_sum`."""
    return _warp_reduce(_reduced(value, op), op, width)


def cta_reduce(value: Any, op: str, num_warps: Any, scratch: Any) -> Expr:
    """The "sum", "max" or "min", as for `cta_sum`."""
    if isinstance(scratch, Buffer | Region):
        _check_scratch(scratch, num_warps)
        scratch = address_of(scratch)
    term = _reduced(value, op)
    held = expr.convert(scratch).type.pointee
    if held in ("void", ""):
        return _cta_reduce(term, op, num_warps, scratch)
    if expr.is_literal(value) and held != "bool":
        literal = expr.cast(value, held)
        if Type(held).is_float or literal.value == value:
            term = literal
    if not _holds(held, term.dtype):
        raise CompileError(
            f"a scratch of {held} cannot hold the {term.dtype} values of this reduction",
            help=f"make the scratch {term.dtype}, or cast the value with T.{held}(...)",
        )
    return _cta_reduce(term, op, num_warps, scratch)


def _check_scratch(scratch: Buffer | Region, num_warps: Any) -> None:
    if isinstance(scratch, Buffer):
        extents = list(scratch.shape)
    else:
        extents = [each.extent for each in scratch.region]
    if all(isinstance(n, int) for n in (*extents, num_warps)) and math.prod(extents) < num_warps:
        raise CompileError(
            f"the scratch has {math.prod(extents)} elements, but {num_warps} warps need one each",
            help=f"make it {num_warps} elements long",
        )


def warp_sum(value: Any, width: int = 32) -> Expr:
    """The sum over the lanes that make the call, in each group of `width`; all of them get it."""
    return warp_reduce(value, "sum", width)


def warp_max(value: Any, width: int = 32) -> Expr:
    """The maximum, as for `warp_sum`."""
    return warp_reduce(value, "max", width)


def warp_min(value: Any, width: int = 32) -> Expr:
    """The minimum, as for `warp_sum`."""
    return warp_reduce(value, "min", width)


def cta_sum(value: Any, num_warps: int, scratch: Any) -> Expr:
    """The sum over the CTA, in every thread. `scratch` is shared, with an element for each warp."""
    return cta_reduce(value, "sum", num_warps, scratch)


def cta_max(value: Any, num_warps: int, scratch: Any) -> Expr:
    """The maximum, as for `cta_sum`."""
    return cta_reduce(value, "max", num_warps, scratch)


def cta_min(value: Any, num_warps: int, scratch: Any) -> Expr:
    """The minimum, as for `cta_sum`."""
    return cta_reduce(value, "min", num_warps, scratch)


def mov_sreg(bits: int, name: str) -> Expr:
    """Reads the special register `%name` as an int32 or an int64."""
    if bits not in (32, 64):
        raise CompileError(f"a special register has 32 or 64 bits, not {bits}")
    return (mov_sreg32 if bits == 32 else mov_sreg64)(name.removeprefix("%"))


def uint_as_float(bits: Any) -> Expr:
    """The float32 with these bits."""
    return expr.reinterpret("float32", expr.cast(bits, "uint32"))


def float_as_uint(value: Any) -> Expr:
    """The bits of a float32."""
    return expr.reinterpret("uint32", expr.cast(value, "float32"))


def half2float(value: Any) -> Expr:
    """Reads 16 bits as a float16, and widens it to float32."""
    return expr.cast(expr.reinterpret("float16", value), "float32")


def bfloat162float(value: Any) -> Expr:
    """Reads 16 bits as a bfloat16, and widens it to float32."""
    return expr.cast(expr.reinterpret("bfloat16", value), "float32")


def smem_addr_from_uint64(address: Any) -> Expr:
    """The low 32 bits of a shared address."""
    return expr.cast(address, "uint32")


def ldg(pointer: Expr, dtype: str, *, dst: Sequence[Expr] | None = None, vec: str = "") -> Any:
    """Loads through the read-only cache. With `vec="v2"` or `"v4"`, stores through `dst`."""
    lanes = {"": 0, "v2": 2, "v4": 4}.get(vec)
    if lanes != len(dst or ()):
        raise CompileError("vec= is 'v2' or 'v4', and dst= then holds that many pointers")
    loaded = f"{Type(dtype).dtype}x{lanes}" if lanes else dtype
    value = load_read_only(expr.reinterpret(Type(loaded, "global"), pointer))
    if not dst:
        return value
    value = current().let(value, "loaded")
    for lane, target in enumerate(dst):
        current().store(expr.load(dtype, target, 0), value[lane])
    return None


def func_call(name: str, *args: Any, source_code: str, return_type: Any = "void") -> Expr:
    """Calls the device function `name`, which `source_code` defines in CUDA C++."""
    return called(ir.raw_cuda(name, source_code, return_type, args))


def _noop_barrier(register: Expr) -> Expr:
    """Keeps the compiler from moving uses of a 32-bit register across this point."""
    return rebind(address_of(register), 1)


wgmma = types.SimpleNamespace(
    encode_matrix_descriptor=Intrinsic(
        "cuda.wgmma.encode_matrix_descriptor",
        "Stores at `desc` the descriptor of a shared operand of `wgmma`. Offsets count 16 bytes.",
    ),
    noop_barrier=_noop_barrier,
)
tcgen05 = types.SimpleNamespace(
    encode_matrix_descriptor=Intrinsic(
        "cuda.tcgen05.encode_matrix_descriptor",
        "Stores at `desc` the descriptor of a shared operand of `tcgen05`. Offsets count 16 bytes.",
    ),
    encode_instr_descriptor=Intrinsic(
        "cuda.tcgen05.encode_instr_descriptor",
        "Stores at `desc` the instruction descriptor of a `tcgen05.mma`.",
    ),
    encode_instr_descriptor_block_scaled=Intrinsic(
        "cuda.tcgen05.encode_instr_descriptor_block_scaled",
        "Stores at `desc` the instruction descriptor of a block-scaled `tcgen05.mma`.",
    ),
)
