// The rules are the PTX manual's: "Matrix Shape", "Instruction descriptor" and "Transpose and
// Negate operations".
#include "ir/tensor_mma.h"

#include "expr/ops.h"
#include "support/error.h"

namespace ws::ir {
namespace {

using namespace dtypes;

constexpr int64_t kMaxN = 256;
constexpr int64_t kLongK = 96;  // sm_103a has it for pairs of CTAs and 4-bit operands.

bool is_half(DType dtype) { return dtype == f16 || dtype == bf16; }

bool is_byte(DType dtype) { return dtype == i8 || dtype == u8; }

bool is_narrow_float(DType dtype) {
  return dtype == e4m3 || dtype == e5m2 || dtype == e2m3 || dtype == e3m2 || dtype == e2m1;
}

bool is_scaled(MmaKind kind) { return kind >= MmaKind::mxf8f6f4; }

bool packs_nibbles(MmaKind kind) { return kind >= MmaKind::mxf4; }

uint32_t operand_code(DType dtype, MmaKind kind) {
  if (packs_nibbles(kind) || dtype == bf16 || dtype == e5m2 || dtype == i8) return 1;
  if (dtype == f32) return 2;
  if (dtype == e2m3) return 3;
  if (dtype == e3m2) return 4;
  return dtype == e2m1 ? 5 : 0;
}

bool has_m(const TensorMma& mma, MmaKind kind) {
  if (mma.weight_stationary) return mma.m == 32 || mma.m == 64 || mma.m == 128;
  bool needs_all_lanes = is_scaled(kind) && (mma.cta_group == 1 || mma.sparse);
  return mma.m == 128 * mma.cta_group || (mma.m == 64 * mma.cta_group && !needs_all_lanes);
}

std::string why_not_n(const TensorMma& mma, MmaKind kind) {
  if (mma.weight_stationary) {
    if (mma.n == 64 || mma.n == 128 || (mma.n == kMaxN && !mma.sparse)) return {};
    return "with .ws, N is 64, 128 or, if A is dense, 256";
  }
  bool coarse = (mma.transpose_b && mma.b.bits == 8) ||
                (kind == MmaKind::i8 && (mma.cta_group == 2 || mma.n > 32));
  int64_t step = (coarse ? 16 : 8) * mma.cta_group;
  if (mma.n > 0 && mma.n <= kMaxN && mma.n % step == 0) return {};
  return format("N is a multiple of {} up to {}", step, kMaxN);
}

std::string why_not_shape(const TensorMma& mma, MmaKind kind) {
  if (!has_m(mma, kind)) return format("cta_group={} has no such M", mma.cta_group);
  int64_t k = dense_k(kind) * (mma.sparse ? 2 : 1);
  bool long_k = mma.k == kLongK && packs_nibbles(kind) && mma.m == 256 && !mma.sparse;
  return mma.k == k || long_k ? why_not_n(mma, kind) : format("K is {}", k);
}

}  // namespace

std::string to_text(MmaKind kind) {
  constexpr const char* kNames[] = {"f16", "tf32", "i8", "f8f6f4", "mxf8f6f4", "mxf4", "mxf4nvf4"};
  return kNames[int(kind)];
}

std::optional<MmaKind> kind_of(const TensorMma& mma) {
  auto both = [&](DType dtype) { return mma.a == dtype && mma.b == dtype; };
  bool narrow = is_narrow_float(mma.a) && is_narrow_float(mma.b);
  if (!mma.scale.is_void()) {
    if (mma.d != f32) return std::nullopt;
    if (both(e2m1) && mma.scale == e4m3) return MmaKind::mxf4nvf4;
    if (narrow && mma.scale == e8m0) return both(e2m1) ? MmaKind::mxf4 : MmaKind::mxf8f6f4;
    return std::nullopt;
  }
  if (mma.d == f32 ? is_half(mma.a) && is_half(mma.b) : mma.d == f16 && both(f16))
    return MmaKind::f16;
  if (mma.d == f32 && both(f32)) return MmaKind::tf32;
  if (mma.d == i32 && is_byte(mma.a) && is_byte(mma.b)) return MmaKind::i8;
  if ((mma.d == f32 || mma.d == f16) && narrow) return MmaKind::f8f6f4;
  return std::nullopt;
}

int64_t dense_k(MmaKind kind) {
  if (kind == MmaKind::tf32) return 8;
  if (kind == MmaKind::f16) return 16;
  return packs_nibbles(kind) ? 64 : 32;
}

std::string why_illegal(const TensorMma& mma) {
  auto kind = kind_of(mma);
  if (!kind) {
    return format("no kind of MMA multiplies {} by {} into {}{}", mma.a, mma.b, mma.d,
                  mma.scale.is_void() ? "" : format(" with {} scales", mma.scale));
  }
  if (mma.cta_group != 1 && mma.cta_group != 2) {
    return format("cta_group is 1 or 2, not {}", mma.cta_group);
  }
  if (mma.weight_stationary && (mma.cta_group == 2 || is_scaled(*kind))) {
    return "a weight-stationary MMA has one CTA and no scale factors";
  }
  if (std::string why = why_not_shape(mma, *kind); !why.empty()) {
    return format("kind::{} has no shape M={}, N={}, K={}: {}", *kind, mma.m, mma.n, mma.k, why);
  }
  for (auto [transposed, dtype] : {std::pair(mma.transpose_a, mma.a), {mma.transpose_b, mma.b}}) {
    if (transposed && dtype.bits < 8) return format("a {} operand cannot be transposed", dtype);
  }
  if (*kind == MmaKind::i8 && (mma.negate_a || mma.negate_b)) return "kind::i8 cannot negate";
  if (*kind != MmaKind::i8 && mma.saturate) return format("kind::{} cannot saturate", *kind);
  return {};
}

uint32_t instruction_descriptor(const TensorMma& mma) {
  if (std::string why = why_illegal(mma); !why.empty()) throw CompileError(why);
  MmaKind kind = *kind_of(mma);
  auto at = [](int bit, int64_t value) { return uint32_t(value) << bit; };
  int64_t d_code = mma.d == f16 || is_scaled(kind) ? 0 : mma.d == f32 ? 1 : 2;
  return at(2, mma.sparse) | at(3, mma.saturate) | at(4, d_code) |
         at(7, operand_code(mma.a, kind)) | at(10, operand_code(mma.b, kind)) |
         at(13, mma.negate_a) | at(14, mma.negate_b) | at(15, mma.transpose_a) |
         at(16, mma.transpose_b) | at(17, mma.n / 8) | at(23, mma.scale == e8m0) |
         at(24, mma.m / 16) | at(31, mma.k == kLongK);
}

Expr with_scale_ids(const Expr& descriptor, const Expr& a, const Expr& b) {
  return (descriptor & ~int64_t{3 << 4 | 3 << 29}) | (b & 3) << 4 | (a & 3) << 29;
}

}  // namespace ws::ir
