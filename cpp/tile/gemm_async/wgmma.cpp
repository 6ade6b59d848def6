// gemm_async on Hopper: a warpgroup multiplies into its own registers, 64 rows an instruction.
#include <algorithm>

#include "expr/ops.h"
#include "support/float_format.h"
#include "tile/operands/register_matrix.h"
#include "tile/operands/shared_matrix.h"
#include "tile/variant/variant.h"

namespace ws::tile {
namespace {

using namespace dtypes;

constexpr int64_t kRows = 64;
constexpr int64_t kMaxWgmmaColumns = 256;
constexpr int64_t kDepthBits = 256;

struct WgmmaPlan {
  RegisterMatrix c;
  std::optional<RegisterMatrix> a_registers;
  std::optional<SmemOperand> a_shared;
  SmemOperand b;
  Expr accumulate;
  int64_t n = 0;  // Of one instruction.
  int64_t k = 0;
  std::string opcode;
  std::string detail;
};

bool is_byte(DType dtype) { return dtype == i8 || dtype == u8; }

// Such as "f32.bf16.bf16".
OrReason<std::string> types_of(DType c, DType a, DType b) {
  bool tf32 = a == f32;
  bool halves = (a == f16 && b == f16) || (is_fp8(a) && is_fp8(b));
  bool legal =
      c == i32 ? is_byte(a) && is_byte(b)
               : (c == f32 && a == b && (a == bf16 || tf32)) || ((c == f32 || c == f16) && halves);
  if (!legal) {
    return decline(
        "cannot multiply {} by {} into {}: float16 and fp8 go into float32 or float16, "
        "bfloat16 and TF32 into float32, and 8-bit integers into int32",
        a, b, c);
  }
  return tf32 ? "f32.tf32.tf32" : format("{}.{}.{}", type_name(c), type_name(a), type_name(b));
}

// Each warp has 16 of every 64 rows, and the elements of a register are adjacent.
OrReason<RegisterMatrix> warpgroup_matrix(const ir::Region& region, bool transposed, int64_t run,
                                          const Site& site) {
  auto matrix = register_matrix(region, transposed, run, site);
  if (!matrix) return matrix;
  bool fits = matrix->rows.extent() % kRows == 0 &&
              std::ranges::count(matrix->columns.warps, 0) == matrix->columns.extent() &&
              matrix->packs(32 / region.buffer->dtype.bits, site);
  for (int64_t r = 0; r < matrix->rows.extent(); ++r)
    fits = fits && matrix->rows.warps[r] == r / 16 % 4;
  if (fits) return matrix;
  return decline(
      "needs {} in whole blocks of 64 rows, as wgmma_fragment_layout places them; it is {}",
      region.buffer->name, layout_of(region.buffer));
}

OrReason<SmemOperand> describe(const SharedMatrix& matrix, int64_t rows, int64_t k,
                               const Site& site) {
  auto strides = atom_strides(matrix, rows, k, site);
  if (!strides) return strides.refusal();
  if (!matrix.k_major && matrix.buffer->dtype.bits != 16) {
    return decline("transposes only 16-bit elements, so {} must be contiguous along K",
                   matrix.buffer->name);
  }
  return SmemOperand{matrix, *strides};
}

std::optional<Refusal> plan_a(WgmmaPlan& plan, const ir::Region& a, bool transposed,
                              const Site& site) {
  if (a.buffer->space() == Space::local) {
    auto matrix = warpgroup_matrix(a, transposed, 32 / a.buffer->dtype.bits, site);
    if (!matrix) return matrix.refusal();
    plan.a_registers = *matrix;
    return std::nullopt;
  }
  auto matrix = shared_matrix(a, transposed, site);
  if (!matrix) return matrix.refusal();
  auto described = describe(*matrix, kRows, plan.k, site);
  if (!described) return described.refusal();
  plan.a_shared = *described;
  return std::nullopt;
}

// Takes the widest instruction that divides N and that B's layout allows.
std::optional<Refusal> plan_b(WgmmaPlan& plan, const ir::Region& b, bool transposed,
                              const Site& site) {
  auto matrix = shared_matrix(b, transposed, site);
  if (!matrix) return matrix.refusal();
  std::optional<Refusal> widest;
  for (plan.n = kMaxWgmmaColumns; plan.n > 0; plan.n -= 8) {
    bool exists = !b.buffer->dtype.is_integer() || plan.n <= 32 || plan.n % 16 == 0;
    if (!exists || plan.c.columns.extent() % plan.n != 0) continue;
    auto described = describe(*matrix, plan.n, plan.k, site);
    if (described) {
      plan.b = *described;
      return std::nullopt;
    }
    if (!widest) widest = described.refusal();
  }
  return widest;
}

std::optional<Refusal> check_shapes(const WgmmaPlan& plan, const MatrixShape& a,
                                    const MatrixShape& b) {
  auto [m, k] = a.extents;
  if (m != plan.c.rows.extent() || b.extents != std::array{plan.c.columns.extent(), k}) {
    return decline(
        "needs C (M, N), A (M, K) and B (N, K); after transA= and transB= they are "
        "({}, {}), ({}) and ({})",
        plan.c.rows.extent(), plan.c.columns.extent(), join(a.extents, ", "),
        join(b.extents, ", "));
  }
  if (k % plan.k != 0) return decline("needs K to be a multiple of {}, not {}", plan.k, k);
  return std::nullopt;
}

OrReason<WgmmaPlan> plan_wgmma(const Call& call, const Site& site) {
  if (site.scope != ir::Level::warpgroup)
    return decline("is issued by a warpgroup: Tx.wg.gemm_async");
  if (!site.has("sm_90a")) return decline("needs sm_90a");
  if (call.operand("SFA") || call.operand("SFB")) return decline("takes no scale factors");
  const ir::Region& c = call.region("C");
  const ir::Region& a = call.region("A");
  const ir::Region& b = call.region("B");
  bool transpose_a = call.operand("transA").flag();
  bool transpose_b = call.operand("transB").flag();
  if (auto refusal = check_tf32(call, a.buffer->dtype)) return *refusal;
  auto types = types_of(c.buffer->dtype, a.buffer->dtype, b.buffer->dtype);
  if (!types) return types.refusal();
  auto accumulator = warpgroup_matrix(c, false, 2, site);
  if (!accumulator) return accumulator.refusal();
  auto a_shape = matrix_shape(a, transpose_a, site);
  if (!a_shape) return a_shape.refusal();
  auto b_shape = matrix_shape(b, transpose_b, site);
  if (!b_shape) return b_shape.refusal();

  WgmmaPlan plan{.c = *accumulator,
                 .accumulate = as_condition(call.operand("accum").value_or(make_bool(false))),
                 .k = kDepthBits / a.buffer->dtype.bits};
  if (auto refusal = check_shapes(plan, *a_shape, *b_shape)) return *refusal;
  if (auto refusal = plan_a(plan, a, transpose_a, site)) return *refusal;
  if (auto refusal = plan_b(plan, b, transpose_b, site)) return *refusal;
  if (plan.a_registers && site.aliases().may_overlap(a, c)) return decline("cannot write C over A");
  plan.opcode = format("wgmma.mma_async.sync.aligned.m64n{}k{}.{}", plan.n, plan.k, *types);
  plan.detail = format("A {}; B {}", plan.a_shared ? summary(*plan.a_shared) : "in registers",
                       summary(plan.b));
  return plan;
}

// The descriptors of one operand differ only in their low words, and there by constants.
class WgmmaDescriptors {
 public:
  WgmmaDescriptors(Emitter& b, std::string name, const SmemOperand& operand)
      : operand_(operand),
        low_(b.let(std::move(name),
                   operand.matrix.address_field() + (operand.strides.leading << 16))) {}

  Expr at(int64_t row, int64_t k) const {
    uint64_t mode = (4 - operand_.matrix.swizzle) % 4;
    uint64_t high = mode << 62 | uint64_t(operand_.strides.stride) << 32;
    return cast(low_ + operand_.matrix.field_offset(row, k), u64) | make_int(int64_t(high), u64);
  }

 private:
  const SmemOperand& operand_;
  Expr low_;
};

using Operands = std::vector<ptx::Argument>;

// A thread has two rows of a block, and 2 of every 8 columns.
Operands accumulator_registers(const WgmmaPlan& plan, int64_t m, int64_t n) {
  Operands registers;
  for (int64_t column = n / 4; column < (n + plan.n) / 4; column += 2) {
    for (int64_t row : {m / 32, m / 32 + 1}) {
      if (plan.c.fragment.tile.bits() == 16) {
        registers.emplace_back(plan.c.word(row, column));
      } else {
        registers.insert(registers.end(), {plan.c.at(row, column), plan.c.at(row, column + 1)});
      }
    }
  }
  return registers;
}

void add_a_registers(Operands& operands, const WgmmaPlan& plan, int64_t m, int64_t k) {
  for (int64_t column : {k / 4, k / 4 + plan.k / 8}) {
    for (int64_t row : {m / 32, m / 32 + 1})
      operands.emplace_back(plan.a_registers->word(row, column));
  }
}

void add_immediates(Operands& operands, const WgmmaPlan& plan) {
  DType dtype = plan.b.matrix.buffer->dtype;
  if (dtype.is_float()) operands.insert(operands.end(), 2, make_int(1));  // The signs of A and B.
  if (dtype.bits != 16) return;
  if (plan.a_shared) operands.emplace_back(make_int(plan.a_shared->matrix.k_major ? 0 : 1));
  operands.emplace_back(make_int(plan.b.matrix.k_major ? 0 : 1));
}

void emit_wgmma(const WgmmaPlan& plan, const Site& /*site*/, Emitter& b) {
  std::optional<WgmmaDescriptors> a_descriptors;
  if (plan.a_shared) a_descriptors.emplace(b, "a_descriptor", *plan.a_shared);
  WgmmaDescriptors b_descriptors(b, "b_descriptor", plan.b);
  Expr accumulate = b.let("accumulate", plan.accumulate);
  b.ptx("wgmma.fence.sync.aligned", {});
  for (int64_t m = 0; m < plan.c.rows.extent(); m += kRows) {
    for (int64_t n = 0; n < plan.c.columns.extent(); n += plan.n) {
      Operands accumulator = accumulator_registers(plan, m, n);
      for (int64_t k = 0; k < std::ssize(plan.b.matrix.columns); k += plan.k) {
        Operands operands = accumulator;
        if (a_descriptors) operands.emplace_back(a_descriptors->at(m, k));
        if (plan.a_registers) add_a_registers(operands, plan, m, k);
        operands.emplace_back(b_descriptors.at(n, k));
        operands.emplace_back(k == 0 ? accumulate : make_bool(true), ptx::Argument::predicate);
        add_immediates(operands, plan);
        b.ptx(plan.opcode, std::move(operands));
      }
    }
  }
}

}  // namespace

void add_wgmma(Variants& variants) {
  variants.push_back({"gemm_async", "wgmma", 10, {"is_AB_tf32"}, planner(plan_wgmma, emit_wgmma)});
}

}  // namespace ws::tile
