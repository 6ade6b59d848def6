// Works round a fault of the assembler in CUDA 13.0. It copies the four words of a wgmma's A to
// registers that it reuses for another wgmma's A after a full wait, and yet hoists that copy out of
// a loop which never writes the words. From the second trip on, the first wgmma reads the other's
// operand. One prmt that changes nothing, in the loop, keeps the copy there.
#include <algorithm>

#include "analysis/pointers.h"
#include "expr/ops.h"
#include "ir/builder.h"
#include "ir/walk.h"
#include "lower/passes.h"

namespace ws::lower {
namespace {

using namespace ir;

constexpr int kSameBytes = 0x3210;

const ptx::Call* wgmma_call(const Stmt& stmt, ptx::AsyncRole role) {
  const auto* instruction = stmt->as<Instruction>();
  if (instruction == nullptr) return nullptr;
  const ptx::Traits& traits = ptx::traits(instruction->call);
  return traits.unit == ptx::AsyncUnit::wgmma && traits.role == role ? &instruction->call : nullptr;
}

bool is_full_wait(const Stmt& stmt) {
  const ptx::Call* wait = wgmma_call(stmt, ptx::AsyncRole::wait);
  return wait != nullptr && !wait->pred && is_int(wait->operands[0].expr, 0);
}

// The first word of A, if `stmt` is a wgmma that has it in registers.
Expr first_word_of_a(const Stmt& stmt) {
  const ptx::Call* call = wgmma_call(stmt, ptx::AsyncRole::issue);
  if (call == nullptr) return {};
  auto a = std::ranges::find(call->operands, false, &ptx::Operand::written);
  bool is_word = a->expr && a->expr.op() == Op::Load && a->expr.dtype().bytes() == 4;
  return is_word ? a->expr : Expr();
}

class Refresher {
 public:
  explicit Refresher(const analysis::Pointers& pointers) : pointers_(pointers) {}

  Stmt refreshed(const Stmt& loop) const {
    std::vector<Expr> words, writes, own;
    Stmt last_wait, separator;  // The wait before the first A that is new after a wait.
    visit({loop}, [&](const Stmt& stmt) {
      std::ranges::copy(written(stmt), std::back_inserter(writes));
      if (const auto* alloc = stmt->as<Alloc>()) own.push_back(alloc->buffer->data);
      if (!words.empty() && is_full_wait(stmt)) last_wait = stmt;
      Expr word = first_word_of_a(stmt);
      if (!word || any_overlaps(words, word)) return;
      words.push_back(word);
      if (!separator) separator = last_wait;
    });
    std::erase_if(words, [&](const Expr& word) {
      analysis::Origin origin = pointers_.origin_of_element(word);
      Buffer owner = pointers_.owner(origin.storage);
      auto is_storage = [&](const Expr& each) { return each.same_as(origin.storage); };
      return !owner || owner->space() != Space::local || !origin.byte_offset ||
             any_overlaps(writes, word) || std::ranges::any_of(own, is_storage);
    });
    if (!separator || words.empty()) return loop;
    auto refresh = [&](const Stmt& stmt, Block& out) {
      out.push_back(stmt);
      if (stmt != separator) return;
      Builder b(stmt->span);
      for (const Expr& word : words) {
        analysis::Origin origin = pointers_.origin_of_element(word);
        Expr bits = load(dtypes::u32, origin.storage, make_int(origin.byte_offset.value_or(0) / 4));
        b.ptx("prmt.b32", {bits, bits, bits, make_int(kSameBytes, dtypes::u32)});
      }
      std::ranges::move(b.take(), std::back_inserter(out));
    };
    return rewrite({loop}, refresh).front();
  }

 private:
  // An element at a run-time index, as in a loop over a tile, stands for the whole array.
  bool any_overlaps(const std::vector<Expr>& elements, const Expr& word) const {
    analysis::Origin target = pointers_.origin_of_element(word);
    return target.byte_offset && std::ranges::any_of(elements, [&](const Expr& element) {
             analysis::Origin origin = pointers_.origin_of_element(element);
             if (!origin.storage || !origin.storage.same_as(target.storage)) return false;
             int64_t start = origin.byte_offset.value_or(*target.byte_offset);
             return start <= *target.byte_offset &&
                    *target.byte_offset < start + element.dtype().bytes();
           });
  }

  const analysis::Pointers& pointers_;
};

}  // namespace

void refresh_invariant_wgmma_operands(KernelFunction& function,
                                      const analysis::Pointers& pointers) {
  Refresher refresher(pointers);
  function.device = rewrite(function.device, [&](const Stmt& stmt, Block& out) {
    bool is_loop = stmt->as<For>() != nullptr || stmt->as<While>() != nullptr;
    out.push_back(is_loop ? refresher.refreshed(stmt) : stmt);
  });
}

}  // namespace ws::lower
