#include <algorithm>
#include <bit>
#include <map>

#include "analysis/pointers.h"
#include "expr/ops.h"
#include "expr/visit.h"
#include "ir/intrinsic.h"
#include "ir/walk.h"
#include "lower/passes.h"
#include "support/error.h"

namespace ws::lower {
namespace {

using namespace ir;

// A pointer's remainder by a power of two, from which no address can be made.
struct LowBits {
  Expr pointer;
  int64_t modulus;
};

std::optional<LowBits> low_bits(const Expr& e) {
  constexpr int64_t kWidestAccess = 32;
  if (e.op() != Op::BitAnd && e.op() != Op::FloorMod) return std::nullopt;
  int64_t modulus = as_int(e[1]).value_or(-1);
  if (modulus < 1 || modulus > kWidestAccess) return std::nullopt;
  if (e.op() == Op::BitAnd) ++modulus;
  Expr bits = e[0].op() == Op::Cast ? e[0][0] : e[0];
  if (!std::has_single_bit(uint64_t(modulus)) || bits.op() != Op::Reinterpret ||
      !bits[0].dtype().is_pointer()) {
    return std::nullopt;
  }
  return LowBits{bits[0], modulus};
}

class MemoryUses {
 public:
  MemoryUses(const KernelFunction& function, const analysis::Pointers& pointers)
      : pointers_(pointers) {
    visit(function.host, [&](const Stmt& stmt) { look(stmt); });
    visit(function.device, [&](const Stmt& stmt) { look(stmt); });
  }

  Use use_of(const Expr& storage) { return uses_[storage.get()]; }

  std::vector<CompileError> misaligned;

 private:
  void look(const Stmt& stmt) {
    span_ = stmt->span;
    if (const auto* branch = stmt->as<If>()) note_tests(branch->condition, branch->then);
    if (stmt->as<Alloc>() || stmt->as<View>()) return;
    for (const Expr& target : written(stmt)) use(target[0]).written = true;
    if (const auto* instruction = stmt->as<Instruction>()) return look(instruction->call);
    const auto* let = stmt->as<Let>();
    if (let && let->var.dtype().is_pointer() && pointers_.origin(let->value).storage)
      return follow(let->value);
    if (const auto* encode = stmt->as<EncodeTensorMap>()) {
      // The map stands for its tensor, unless it has been encoded for several.
      return pointers_.origin(encode->map).storage ? follow(encode->base) : escape(encode->base);
    }
    visit_exprs(stmt, [&](const Expr& e) {
      if (let == nullptr || !e.same_as(let->var)) escape(e);
    });
  }

  // An instruction under a test of an address's alignment asks nothing of the storage.
  void note_tests(const Expr& condition, const Block& guarded) {
    if (condition.op() == Op::And) {
      for (const Expr& part : condition->args) note_tests(part, guarded);
    }
    if (condition.op() != Op::Eq || !is_int(condition[1], 0)) return;
    std::optional<LowBits> test = low_bits(condition[0]);
    if (!test) return;
    Expr storage = pointers_.origin(test->pointer).storage;
    visit(guarded, [&](const Stmt& stmt) {
      if (const auto* instruction = stmt->as<Instruction>())
        tested_[{&instruction->call, storage.get()}] = test->modulus;
    });
  }

  void look(const ptx::Call& call) {
    std::string opcode = ptx::opcode(call);
    for (const ptx::Operand& operand : call.operands) {
      if (!operand.expr) continue;
      if (!operand.is_address()) {
        escape(operand.expr);
        continue;
      }
      ptx::only_reads(operand.access) ? follow(operand.expr) : escape(operand.expr);
      if (!operand.expr.dtype().is_pointer()) continue;
      check_space(operand.expr, operand.space, opcode);
      int64_t skipped = as_int(operand.offset).value_or(0);
      analysis::Origin origin =
          pointers_.origin(address(dtypes::u8, operand.expr, make_int(skipped)));
      auto tested = tested_.find({&call, origin.storage.get()});
      if (tested != tested_.end() && tested->second >= operand.alignment) continue;
      rely_on(origin, operand.alignment, [&] { return opcode; });
    }
  }

  Use& use(const Expr& pointer) { return uses_[pointers_.origin(pointer).storage.get()]; }

  // Looks at a pointer whose use is known, and at whatever its offsets are made of.
  void follow(const Expr& pointer) {
    if (!pointers_.origin(pointer).storage) return escape(pointer);
    if (pointer.op() == Op::Address) escape(pointer[1]);
    if (!pointer->args.empty()) follow(pointer[0]);
  }

  // Looks at a value. Anything may be done through a pointer that it mentions.
  void escape(const Expr& e) {
    if (e.op() == Op::Load) return look_at_element(e);
    if (std::optional<LowBits> bits = low_bits(e)) return follow(bits->pointer);
    if (is_comparison(e.op())) {
      for (const Expr& side : e->args) look_at_compared(side);
      return;
    }
    if (e.op() == Op::Var) use(e).written = true;
    if (e.op() == Op::Call) look_at_call(e);
    if (e.op() == Op::Call && e->name == "cuda.load_read_only") return follow(e[0]);
    for (const Expr& arg : e->args) escape(arg);
  }

  // Nothing is written through an address that is only compared, as by a copy's test of overlap.
  void look_at_compared(const Expr& e) {
    if (e.dtype().is_pointer()) return follow(e);
    Op op = e.op();
    if (op != Op::Cast && op != Op::Reinterpret && op != Op::Add && op != Op::Sub) return escape(e);
    for (const Expr& arg : e->args) look_at_compared(arg);
  }

  void look_at_element(const Expr& load) {
    analysis::Origin origin = pointers_.origin_of_element(load);
    DType dtype = load.dtype();
    rely_on(origin, analysis::access_alignment(dtype),
            [&] { return format("a {} access", dtype); });
    check_bounds(load, origin);
    follow(load[0]);
    escape(load[1]);
  }

  void look_at_call(const Expr& call) {
    const Intrinsic* callee = find_intrinsic(call->name);
    if (callee == nullptr) return;
    std::vector<Parameter> params = parameters(*callee);
    for (size_t i = 0; i < std::min(params.size(), call->args.size()); ++i) {
      if (!call[i].dtype().is_pointer()) continue;
      std::string user = "T." + call->name;
      if (params[i].type == "shared") check_space(call[i], Space::shared, user);
      if (params[i].type == "T*")
        rely_on(pointers_.origin(call[i]), analysis::access_alignment(call.dtype()),
                [&] { return user; });
    }
  }

  void rely_on(const analysis::Origin& origin, int64_t alignment,
               const std::function<std::string()>& user) {
    for (const Expr& storage : origin.choices) rely_on({storage}, alignment, user);
    Buffer owner = pointers_.owner(origin.storage);
    // With a constant offset, the author may be making up for a base that is declared unaligned.
    if (owner && origin.byte_offset.value_or(0) % alignment != 0 && owner->align == 0) {
      misaligned.emplace_back(
          format("{} needs an address aligned to {} bytes, but this is {} bytes into {}", user(),
                 alignment, *origin.byte_offset, owner->name),
          span_);
    }
    int& relied = uses_[origin.storage.get()].alignment;
    if (origin.byte_offset.value_or(0) % alignment == 0) relied = std::max(relied, int(alignment));
  }

  void check_space(const Expr& pointer, Space wanted, const std::string& user) const {
    Buffer owner = pointers_.owner(pointers_.origin(pointer).storage);
    if (!owner || wanted == Space::generic || owner->space() == wanted) return;
    throw CompileError(format("{} takes an address in {} memory, but {} is in {} memory", user,
                              wanted, owner->name, owner->space()));
  }

  // The compiler would drop such an access to registers without a word.
  void check_bounds(const Expr& access, const analysis::Origin& origin) {
    Buffer owner = pointers_.owner(origin.storage);
    if (!owner || owner->space() != Space::local || !origin.byte_offset) return;
    std::optional<int64_t>& elements = sizes_[owner.get()];
    if (!elements) elements = storage_elements(owner);
    if (!elements || (origin.byte_offset >= 0 && *origin.byte_offset + access.dtype().bytes() <=
                                                     owner->dtype.bytes(*elements)))
      return;
    throw CompileError(
        format("{} is outside {}, which has {} elements", access, owner->name, *elements));
  }

  const analysis::Pointers& pointers_;
  Span span_;
  std::unordered_map<const ExprNode*, Use> uses_;
  std::unordered_map<const BufferNode*, std::optional<int64_t>> sizes_;
  std::map<std::pair<const ptx::Call*, const ExprNode*>, int64_t> tested_;
};

}  // namespace

void analyse_memory(Kernel& kernel, const analysis::Pointers& pointers) {
  KernelFunction& function = kernel.function;
  MemoryUses uses(function, pointers);
  kernel.misaligned = uses.misaligned;
  for (const Param& param : function.params) {
    Use use = uses.use_of(param.var);
    if (param.buffer && param.buffer->align != 0) use.alignment = param.buffer->align;
    kernel.uses.push_back(use);
  }
  function.device = rewrite(function.device, [&](const Stmt& stmt, Block& out) {
    const auto* alloc = stmt->as<Alloc>();
    if (alloc == nullptr) return out.push_back(stmt);
    BufferNode buffer = *alloc->buffer;
    // 1024 bytes is the period of the widest swizzle, which pools align their tiles to.
    int usual = buffer.scope == "shared.dyn"                 ? 1024
                : buffer.scope == "shared" && !alloc->scalar ? 64
                                                             : 1;
    buffer.align =
        std::max(buffer.align != 0 ? buffer.align : usual, uses.use_of(buffer.data).alignment);
    out.push_back(make_stmt(
        stmt->span, Alloc{std::make_shared<const BufferNode>(std::move(buffer)), alloc->scalar}));
  });
}

}  // namespace ws::lower
