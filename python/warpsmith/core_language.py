"""All of `T` but the classes of `warpsmith.lang`, which are written with these names."""

# ruff: noqa: F403

from typing import Any as _Any

from warpsmith._core import expr as _expr
from warpsmith._core.expr import load as load, vector as vector
from warpsmith.builder import cuda as cuda
from warpsmith.builder.buffers import *
from warpsmith.builder.builder import (
    bind as bind,
    buffer_store as buffer_store,
    evaluate as evaluate,
    store as store,
)
from warpsmith.builder.dtypes import *
from warpsmith.builder.dtypes import DType as _DType, Handle as _Handle, Let as _Let
from warpsmith.builder.intrinsics import *
from warpsmith.builder.intrinsics import Intrinsic as _Intrinsic
from warpsmith.builder.launch import *
from warpsmith.builder.lifting import lifted as _lifted
from warpsmith.builder.loops import *
from warpsmith.builder.primitives import filter as filter
from warpsmith.builder.ptx import ptx as ptx, wgmma_commit as wgmma_commit, wgmma_wait as wgmma_wait
from warpsmith.builder.random import *
from warpsmith.builder.static import is_static as is_static, static as static
from warpsmith.builder.tensor_map import tensor_map as tensor_map
from warpsmith.errors import CompileError as _CompileError
from warpsmith.layout import (
    Axis as Axis,
    ComposeLayout as ComposeLayout,
    R as R,
    S as S,
    TileLayout as TileLayout,
)
from warpsmith.parser.decorators import *

Not = _lifted(_expr.Not)
Select = _lifted(_expr.Select)
bitwise_and = _lifted(_expr.bitwise_and)
bitwise_or = _lifted(_expr.bitwise_or)
bitwise_xor = _lifted(_expr.bitwise_xor)
cast = _lifted(_expr.cast)
ceildiv = _lifted(_expr.ceildiv)
floordiv = _lifted(_expr.floordiv)
floormod = _lifted(_expr.floormod)
max = _lifted(_expr.max)
min = _lifted(_expr.min)
reinterpret = _lifted(_expr.reinterpret)
shift_left = _lifted(_expr.shift_left)
shift_right = _lifted(_expr.shift_right)
truncdiv = _lifted(_expr.truncdiv)
truncmod = _lifted(_expr.truncmod)

let = _Let()
handle = _Handle()

bool = _DType("bool")
int8 = i8 = _DType("int8")
int16 = i16 = _DType("int16")
int32 = i32 = _DType("int32")
int64 = i64 = _DType("int64")
int128 = _DType("int128")
uint8 = u8 = _DType("uint8")
uint16 = u16 = _DType("uint16")
uint32 = u32 = _DType("uint32")
uint64 = u64 = _DType("uint64")
uint128 = _DType("uint128")
float16 = f16 = _DType("float16")
float32 = f32 = _DType("float32")
float64 = f64 = _DType("float64")
bfloat16 = bf16 = _DType("bfloat16")
float8_e4m3fn = _DType("float8_e4m3fn")
float8_e5m2 = _DType("float8_e5m2")
float8_e8m0fnu = _DType("float8_e8m0fnu")
float6_e2m3fn = _DType("float6_e2m3fn")
float6_e3m2fn = _DType("float6_e3m2fn")
float4_e2m1fn = _DType("float4_e2m1fn")

exp = _Intrinsic("exp", "e to the power `x`.")
exp2 = _Intrinsic("exp2", "2 to the power `x`.")
exp10 = _Intrinsic("exp10", "10 to the power `x`.")
log = _Intrinsic("log", "The natural logarithm.")
log2 = _Intrinsic("log2", "The logarithm to base 2.")
log10 = _Intrinsic("log10", "The logarithm to base 10.")
log1p = _Intrinsic("log1p", "`log(1 + x)`, accurate for small `x`.")
sqrt = _Intrinsic("sqrt", "The square root.")
rsqrt = _Intrinsic("rsqrt", "`1 / sqrt(x)`.")
erf = _Intrinsic("erf", "The error function.")
sin = _Intrinsic("sin", "The sine, of radians.")
cos = _Intrinsic("cos", "The cosine, of radians.")
tan = _Intrinsic("tan", "The tangent, of radians.")
asin = _Intrinsic("asin", "The inverse of `sin`.")
acos = _Intrinsic("acos", "The inverse of `cos`.")
atan = _Intrinsic("atan", "The inverse of `tan`.")
sinh = _Intrinsic("sinh", "The hyperbolic sine.")
cosh = _Intrinsic("cosh", "The hyperbolic cosine.")
tanh = _Intrinsic("tanh", "The hyperbolic tangent.")
asinh = _Intrinsic("asinh", "The inverse of `sinh`.")
acosh = _Intrinsic("acosh", "The inverse of `cosh`.")
atanh = _Intrinsic("atanh", "The inverse of `tanh`.")
sigmoid = _Intrinsic("sigmoid", "`1 / (1 + exp(-x))`.")
pow = _Intrinsic("pow", "`x` to the power `y`.")
atan2 = _Intrinsic("atan2", "The angle whose tangent is `x / y`, in the quadrant of their signs.")
hypot = _Intrinsic("hypot", "`sqrt(x * x + y * y)`, with no overflow on the way.")
fmod = _Intrinsic("fmod", "The remainder of `x / y`, with the sign of `x`.")
copysign = _Intrinsic("copysign", "The magnitude of `x` with the sign of `y`.")
fma = _Intrinsic("fma", "`x * y + z`, rounded once.")
abs = _Intrinsic("abs", "The magnitude, of a float or an integer.")
floor = _Intrinsic("floor", "Rounds down.")
ceil = _Intrinsic("ceil", "Rounds up.")
trunc = _Intrinsic("trunc", "Rounds toward zero.")
round = _Intrinsic("round", "Rounds to the nearest whole number, and halves to even.")
nearbyint = _Intrinsic("nearbyint", "The same as `round`.")
isnan = _Intrinsic("isnan", "Whether `x` is a NaN.")
isinf = _Intrinsic("isinf", "Whether `x` is an infinity of either sign.")
isfinite = _Intrinsic("isfinite", "Whether `x` is neither a NaN nor an infinity.")
popcount = _Intrinsic("popcount", "The number of bits that are set.")
clz = _Intrinsic("clz", "The number of leading zero bits, in the width of the dtype.")
ceil_power_of_two = _Intrinsic(
    "ceil_power_of_two",
    "The least power of two, from 2**-127 on, that is not below the magnitude of a float32.",
)
tile_index = _Intrinsic(
    "tile_index", "In an operand of an elementwise tile call, each element's coordinate in `dim`."
)
tile_element = _Intrinsic(
    "tile_element", "In the printed function of `Tx.map`, each element of one of its operands."
)


def __getattr__(name: str) -> _Any:
    """Vector dtypes, such as `T.float32x4`."""
    try:
        return _DType(name)
    except _CompileError:
        raise AttributeError(f"T has no attribute {name!r}") from None
