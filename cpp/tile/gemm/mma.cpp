// gemm on mma.sync: each warp multiplies the fragments in its registers, 16 x 8 results at a time.
#include <algorithm>

#include "expr/ops.h"
#include "support/error.h"
#include "tile/operands/register_matrix.h"
#include "tile/variant/variant.h"

namespace ws::tile {
namespace {

using namespace dtypes;

// The rows of `b` are indices of N.
struct MmaPlan {
  RegisterMatrix d;
  RegisterMatrix a;
  RegisterMatrix b;
  RegisterMatrix c;
  bool adds_c = false;
  int64_t k = 16;        // Of one instruction.
  int64_t per_word = 2;  // Elements of A or B in a register.
};

std::optional<double> constant_of(const Expr& value) {
  if (!is_constant(value)) return std::nullopt;
  return cast(value, f64)->float_value;
}

std::optional<Refusal> check_dtypes(const Call& call, const Site& site) {
  auto dtype = [&](std::string_view name) { return call.region(name).buffer->dtype; };
  if (is_fp8(dtype("A")) && is_fp8(dtype("B"))) {
    if (!site.has("sm_89")) return decline("multiplies fp8 only from sm_89 on");
  } else if (dtype("A") != dtype("B") || (dtype("A") != f16 && dtype("A") != bf16)) {
    return decline(
        "multiplies float16 by float16, bfloat16 by bfloat16 or fp8 by fp8, not {} by {}",
        dtype("A"), dtype("B"));
  }
  if (dtype("D") == f32 && dtype("C") == f32) return std::nullopt;
  return decline("needs D and C in float32, not {} and {}", dtype("D"), dtype("C"));
}

std::optional<Refusal> check_shapes(const MmaPlan& plan) {
  auto shape = [](const RegisterMatrix& x) {
    return std::array{x.rows.extent(), x.columns.extent()};
  };
  auto [m, n] = shape(plan.d);
  int64_t k = plan.a.columns.extent();
  if (shape(plan.a) != std::array{m, k} || shape(plan.b) != std::array{n, k} ||
      shape(plan.c) != shape(plan.d)) {
    return decline(
        "needs D and C (M, N), A (M, K) and B (K, N); after transposing they are ({}, {}), "
        "({}), ({}) and ({}, {})",
        m, n, join(shape(plan.c), ", "), join(shape(plan.a), ", "), plan.b.columns.extent(),
        plan.b.rows.extent());
  }
  if (plan.d.rows.held.size() % 2 != 0)
    return decline("needs each warp's M to be a multiple of 16");
  return std::nullopt;
}

std::optional<Refusal> check_warps(const MmaPlan& plan) {
  const auto& k_warps = plan.a.columns.warps;
  if (std::ranges::count(k_warps, 0) != std::ssize(k_warps) || k_warps != plan.b.columns.warps) {
    return decline("needs each warp to hold all of K");
  }
  bool agree =
      plan.d.rows.warps == plan.a.rows.warps && plan.d.columns.warps == plan.b.rows.warps &&
      plan.d.rows.warps == plan.c.rows.warps && plan.d.columns.warps == plan.c.columns.warps;
  if (!agree)
    return decline("needs its operands to agree on which warp owns which rows and columns");
  return std::nullopt;
}

std::optional<Refusal> check_replicas(const MmaPlan& plan, const Call& call) {
  if (call.allows(Allowance::undeclared_replicas)) return std::nullopt;
  for (const RegisterMatrix* matrix : {&plan.a, &plan.b, &plan.c}) {
    analysis::Threads lacking = plan.d.fragment.holders() & ~matrix->fragment.holders();
    if (lacking.none()) continue;
    return decline("needs a replica of {} in each warp that holds a part of D",
                   matrix->fragment.tile.name());
  }
  return std::nullopt;
}

OrReason<MmaPlan> plan_mma(const Call& call, const Site& site) {
  if (site.threads % kWarpSize != 0) return decline("needs whole warps, as in Tx.warp.gemm");
  if (auto refusal = check_dtypes(call, site)) return *refusal;
  Expr alpha = call.operand("alpha").value_or(make_int(1));
  Expr beta = call.operand("beta").value_or(make_int(0));
  if (constant_of(alpha) != 1 || (constant_of(beta) != 0 && constant_of(beta) != 1)) {
    return decline("needs alpha to be 1 and beta to be 0 or 1, not {} and {}", alpha, beta);
  }
  MmaPlan plan{.adds_c = constant_of(beta) == 1,
               .per_word = 32 / call.region("A").buffer->dtype.bits};
  for (auto [name, transposed, slot] : {std::tuple("D", false, &plan.d),
                                        {"A", call.operand("transpose_A").flag(), &plan.a},
                                        {"B", !call.operand("transpose_B").flag(), &plan.b},
                                        {"C", false, &plan.c}}) {
    int64_t run = slot == &plan.a || slot == &plan.b ? plan.per_word : 2;
    auto matrix = register_matrix(call.region(name), transposed, run, site);
    if (!matrix) return matrix.refusal();
    *slot = *matrix;
  }
  if (auto refusal = check_shapes(plan)) return *refusal;
  if (auto refusal = check_warps(plan)) return *refusal;
  if (auto refusal = check_no_bystanders(plan.d.fragment, site)) return *refusal;
  if (auto refusal = check_replicas(plan, call)) return *refusal;
  const ir::Region& d = call.region("D");
  for (std::string_view name : {"A", "B", "C"}) {
    if (name == "C" && !plan.adds_c) continue;
    const ir::Region& source = call.region(name);
    if (!site.aliases().may_overlap(d, source) || site.aliases().in_step(d, source)) continue;
    return decline("cannot write D over part of {}", source.buffer->name);
  }
  plan.k = 8 * plan.per_word;
  if (plan.a.columns.extent() % plan.k == 0) return plan;
  if (plan.per_word == 4) return decline("needs the K of fp8 to be a multiple of 32");
  plan.k = 8;
  return plan;
}

using Operands = std::vector<ptx::Argument>;

Expr word_at(const RegisterMatrix& matrix, int64_t row, int64_t column, const Site& site) {
  int64_t count = 32 / matrix.fragment.tile.bits();
  if (matrix.packs(count, site)) return matrix.word(row, column);
  std::vector<Expr> elements;
  for (int64_t i = 0; i < count; ++i) elements.push_back(matrix.at(row, column + i));
  return reinterpret(make_vector(elements), u32);
}

Operands results_at(const RegisterMatrix& matrix, int64_t row, int64_t column) {
  return {matrix.at(row, column), matrix.at(row, column + 1), matrix.at(row + 1, column),
          matrix.at(row + 1, column + 1)};
}

// `row`, `column` and `first_k` count one thread's own elements.
Operands operands_at(const MmaPlan& plan, int64_t row, int64_t column, int64_t first_k,
                     const Site& site) {
  Operands operands = results_at(plan.d, row, column);
  for (int64_t k = first_k; k < first_k + plan.k / 4; k += plan.per_word) {
    operands.insert(operands.end(),
                    {word_at(plan.a, row, k, site), word_at(plan.a, row + 1, k, site)});
  }
  for (int64_t k = first_k; k < first_k + plan.k / 4; k += plan.per_word) {
    operands.emplace_back(word_at(plan.b, column / 2, k, site));
  }
  Operands addends = first_k == 0 && !plan.adds_c
                         ? Operands(4, make_float(0))
                         : results_at(first_k == 0 ? plan.c : plan.d, row, column);
  operands.insert(operands.end(), addends.begin(), addends.end());
  return operands;
}

void emit_mma(const MmaPlan& plan, const Site& site, Emitter& b) {
  std::string opcode = format("mma.sync.aligned.m16n8k{}.row.col.f32.{}.{}.f32", plan.k,
                              type_name(plan.a.fragment.tile.buffer->dtype),
                              type_name(plan.b.fragment.tile.buffer->dtype));
  // K is outermost, so that an instruction seldom waits for the one before it.
  for (int64_t first_k = 0; first_k < std::ssize(plan.a.columns.held); first_k += plan.k / 4) {
    for (int64_t row = 0; row < std::ssize(plan.d.rows.held); row += 2) {
      for (int64_t column = 0; column < std::ssize(plan.d.columns.held); column += 2) {
        b.ptx(opcode, operands_at(plan, row, column, first_k, site));
      }
    }
  }
}

}  // namespace

void add_mma(Variants& variants) {
  variants.push_back({"gemm", "mma.m16n8k*", 10, {}, planner(plan_mma, emit_mma)});
}

}  // namespace ws::tile
