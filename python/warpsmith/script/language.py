"""`T`: the names that kernels are written with. docs/language.md describes them."""

# ruff: noqa: F401

from __future__ import annotations

from warpsmith._core.expr import (
    And,
    Not,
    Or,
    Select,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    cast,
    ceildiv,
    floordiv,
    floormod,
    if_then_else,
    load,
    max,
    min,
    reinterpret,
    shift_left,
    shift_right,
    truncdiv,
    truncmod,
    vector,
)
from warpsmith.errors import CompileError
from warpsmith.layout import Axis, ComposeLayout, Iter, R, S, TileLayout
from warpsmith.script import cuda, views
from warpsmith.script.buffers import (
    Buffer,
    alloc_buffer,
    alloc_cast_frag,
    alloc_local,
    alloc_scalar,
    alloc_shared,
    alloc_tcgen05_ldst_frag,
    decl_buffer,
    decl_scalar,
    handle_add_byte_offset,
    local_scalar,
    match_buffer,
    ptr_byte_offset,
    region,
    shared_scalar,
    storage_of,
    wg_reg_tile,
)
from warpsmith.script.builder import evaluate, store
from warpsmith.script.decorators import inline, jit, meta_class, meta_var, prim_func
from warpsmith.script.dtypes import (
    DType,
    Handle,
    Let,
    Optional,
    PointerType,
    PrimType,
    TensorMap,
    Var,
    constexpr,
    infinity,
    max_value,
    min_value,
)
from warpsmith.script.intrinsics import (
    Broadcast,
    Cast,
    Intrinsic,
    Shuffle,
    WarpShuffle,
    address_of,
    bitwise_not,
    call_extern,
    likely,
    static_assert,
    tvm_storage_sync,
)
from warpsmith.script.launch import (
    attr,
    call_packed,
    cluster_id,
    cta_id,
    cta_id_in_cluster,
    cta_id_in_pair,
    device_entry,
    func_attr,
    lane_id,
    launch_thread,
    thread_id,
    thread_id_in_wg,
    thread_return,
    tvm_stack_alloca,
    warp_id,
    warp_id_in_wg,
    warpgroup_id,
)
from warpsmith.script.loops import grid, serial, thread_binding, unroll, vectorized
from warpsmith.script.primitives import Tx as tile
from warpsmith.script.primitives import filter, tvm_kernel_replace_point
from warpsmith.script.ptx import ptx

thread, warp, cta, cluster = tile.thread, tile.warp, tile.cta, tile.cluster
wg = warpgroup = tile.warpgroup

let = Let()
handle = Handle()

bool = DType("bool")
int8 = i8 = DType("int8")
int16 = i16 = DType("int16")
int32 = i32 = DType("int32")
int64 = i64 = DType("int64")
int128 = DType("int128")
uint8 = u8 = DType("uint8")
uint16 = u16 = DType("uint16")
uint32 = u32 = DType("uint32")
uint64 = u64 = DType("uint64")
uint128 = DType("uint128")
float16 = f16 = DType("float16")
float32 = f32 = DType("float32")
float64 = f64 = DType("float64")
bfloat16 = bf16 = DType("bfloat16")
float8_e4m3fn = DType("float8_e4m3fn")
float8_e5m2 = DType("float8_e5m2")
float8_e8m0fnu = DType("float8_e8m0fnu")
float6_e2m3fn = DType("float6_e2m3fn")
float6_e3m2fn = DType("float6_e3m2fn")
float4_e2m1fn = DType("float4_e2m1fn")

IntImm = FloatImm = Cast

exp = Intrinsic("exp")
exp2 = Intrinsic("exp2")
exp10 = Intrinsic("exp10")
log = Intrinsic("log")
log2 = Intrinsic("log2")
log10 = Intrinsic("log10")
log1p = Intrinsic("log1p")
sqrt = Intrinsic("sqrt")
rsqrt = Intrinsic("rsqrt")
erf = Intrinsic("erf")
sin = Intrinsic("sin")
cos = Intrinsic("cos")
tan = Intrinsic("tan")
asin = Intrinsic("asin")
acos = Intrinsic("acos")
atan = Intrinsic("atan")
sinh = Intrinsic("sinh")
cosh = Intrinsic("cosh")
tanh = Intrinsic("tanh")
asinh = Intrinsic("asinh")
acosh = Intrinsic("acosh")
atanh = Intrinsic("atanh")
sigmoid = Intrinsic("sigmoid")
pow = Intrinsic("pow")
atan2 = Intrinsic("atan2")
hypot = Intrinsic("hypot")
fmod = Intrinsic("fmod")
copysign = Intrinsic("copysign")
fma = Intrinsic("fma")
abs = fabs = Intrinsic("abs")
floor = Intrinsic("floor")
ceil = Intrinsic("ceil")
trunc = Intrinsic("trunc")
round = Intrinsic("round")
nearbyint = Intrinsic("nearbyint")
isnan = Intrinsic("isnan")
isinf = Intrinsic("isinf")
isfinite = Intrinsic("isfinite")
popcount = Intrinsic("popcount")
clz = Intrinsic("clz")

tvm_warp_shuffle = WarpShuffle("cuda.__shfl_sync")
tvm_warp_shuffle_up = WarpShuffle("cuda.__shfl_up_sync")
tvm_warp_shuffle_down = WarpShuffle("cuda.__shfl_down_sync")
tvm_warp_shuffle_xor = WarpShuffle("cuda.__shfl_xor_sync")
tvm_warp_activemask = Intrinsic("cuda.__activemask")


def __getattr__(name: str) -> DType:
    """Vector dtypes, such as `T.float32x4`."""
    try:
        return DType(name)
    except CompileError:
        raise AttributeError(f"T has no attribute {name!r}") from None


# Last, because the library is written with the names above.
from warpsmith.lang.pools import SMEMPool, TMEMPool  # noqa: E402
