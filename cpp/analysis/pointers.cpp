#include "analysis/pointers.h"

#include <algorithm>

#include "ir/intrinsic.h"
#include "ir/learn.h"
#include "ir/walk.h"

namespace ws::analysis {

using namespace ir;

Pointers::Pointers(const KernelFunction& function)
    : parameters_are_apart_(function.assumes.disjoint_parameters) {
  learn_launch(facts_, function);
  for (const Param& param : function.params) {
    if (param.var.dtype().is_pointer()) origins_[param.var.get()] = {param.var};
    if (!param.buffer) continue;
    Buffer& owner = owners_[param.var.get()] = param.buffer;
    if (!param.is_workspace) continue;
    auto aligned = std::make_shared<BufferNode>(*owner);
    aligned->align = 256;  // As T.workspace promises.
    owner = aligned;
  }
  visit(function.host, [&](const Stmt& stmt) { learn(stmt); });
  visit(function.device, [&](const Stmt& stmt) {
    ir::learn(facts_, stmt);
    learn(stmt);
  });
}

void Pointers::learn(const Stmt& stmt) {
  if (const auto* alloc = stmt->as<Alloc>()) {
    origins_[alloc->buffer->data.get()] = {alloc->buffer->data};
    owners_[alloc->buffer->data.get()] = alloc->buffer;
  }
  if (const auto* let = stmt->as<Let>(); let && let->var.dtype().is_pointer()) {
    origins_[let->var.get()] = origin(let->value);
  }
  if (const auto* encode = stmt->as<EncodeTensorMap>()) {
    auto [known, first] = origins_.try_emplace(encode->map.get(), origin(encode->base));
    if (!first && !known->second.storage.same_as(origin(encode->base).storage)) known->second = {};
  }
}

Origin Pointers::origin(const Expr& pointer) const {
  if (auto found = origins_.find(pointer.get()); found != origins_.end()) return found->second;
  if (pointer.op() == Op::Reinterpret ||
      (pointer.op() == Op::Call && pointer->name == kTensorMapAddress)) {
    return origin(pointer[0]);
  }
  if (pointer.op() == Op::Select || pointer.op() == Op::IfThenElse)
    return either(pointer[1], pointer[2]);
  if (pointer.op() != Op::Address) return {};
  return advanced(pointer[0], pointer[1], pointer->type.pointee);
}

Origin Pointers::either(const Expr& first, const Expr& second) const {
  Origin a = origin(first);
  Origin b = origin(second);
  Origin chosen{.alignment = std::min(a.alignment, b.alignment), .byte_offset = std::nullopt};
  if (a.storage.same_as(b.storage)) chosen.storage = a.storage;
  if (chosen.storage) return chosen;
  bool known = true;
  for (Origin* side : {&a, &b}) {
    if (side->storage) side->choices = {side->storage};
    known = known && !side->choices.empty();
    for (const Expr& storage : side->choices) {
      if (Buffer buffer = owner(storage); buffer && buffer->align != 0)
        chosen.alignment = std::min<int64_t>(chosen.alignment, buffer->align);
      auto is_it = [&](const Expr& other) { return other.same_as(storage); };
      if (std::ranges::none_of(chosen.choices, is_it)) chosen.choices.push_back(storage);
    }
  }
  if (!known) chosen.choices.clear();
  return chosen;
}

Aliasing Pointers::aliasing(const Origin& a, Space a_space, const Origin& b, Space b_space) const {
  if (!a.choices.empty()) {
    bool apart = std::ranges::all_of(a.choices, [&](const Expr& storage) {
      return aliasing({storage}, a_space, b, b_space) == Aliasing::never;
    });
    return apart ? Aliasing::never : Aliasing::unknown;
  }
  if (!b.choices.empty()) return aliasing(b, b_space, a, a_space);
  if (a.storage && a.storage.same_as(b.storage)) return Aliasing::same_storage;
  Buffer first = owner(a.storage);
  Buffer second = owner(b.storage);
  if (first) a_space = first->space();
  if (second) b_space = second->space();
  if (a_space != b_space && a_space != Space::generic && b_space != Space::generic)
    return Aliasing::never;
  if (!a.storage || !b.storage) return Aliasing::unknown;
  auto is_alone = [](const Buffer& buffer) {
    return buffer && (buffer->space() != Space::global || buffer->restrict);
  };
  if (parameters_are_apart_ || is_alone(first) || is_alone(second)) return Aliasing::never;
  return first && second ? Aliasing::tensors : Aliasing::unknown;
}

Origin Pointers::origin_of_element(const Expr& load) const {
  return advanced(load[0], load[1], load.dtype());
}

Origin Pointers::advanced(const Expr& pointer, const Expr& offset, DType element) const {
  Origin from = origin(pointer);
  int bits = element.storage_bits();
  auto known = as_int(offset);
  from.alignment = std::min(from.alignment, facts_.alignment(offset) * bits / 8);
  from.byte_offset = known && from.byte_offset
                         ? std::optional(*from.byte_offset + *known * bits / 8)
                         : std::nullopt;
  return from;
}

Buffer Pointers::owner(const Expr& storage) const {
  auto found = owners_.find(storage.get());
  return found == owners_.end() ? nullptr : found->second;
}

int64_t access_alignment(DType dtype) { return std::min<int64_t>(dtype.bytes(), 16); }

}  // namespace ws::analysis
