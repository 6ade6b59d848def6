// Operations that need no shape: normal forms, and changes of the element's size.
#include <algorithm>
#include <bit>

#include "arith/sizes.h"
#include "expr/ops.h"
#include "layout/algebra.h"
#include "support/error.h"

namespace ws::layout {
namespace {

using arith::same_size;
using arith::size_product;

// Outer before inner, so that replicas that can merge are neighbours.
bool sorts_before(const Iter& a, const Iter& b) {
  auto key = [](const Iter& iter) {
    return std::tuple(iter.axis, -as_int(iter.stride).value_or(0), to_text(iter.stride),
                      to_text(iter.extent));
  };
  return key(a) < key(b);
}

// The axis along which neighbouring elements share a word.
Axis element_axis(const Layout& layout) {
  std::vector<Axis> axes = axes_of(layout);
  bool tensor_memory = std::any_of(axes.begin(), axes.end(),
                                   [](Axis a) { return a == Axis::TLane || a == Axis::TCol; });
  return tensor_memory ? Axis::TCol : Axis::m;
}

// `layout` over `change` of every stride and offset on `axis`.
Layout map_distances(Layout layout, Axis axis, const std::function<Expr(const Expr&)>& change) {
  for (Iters* iters : {&layout.shard, &layout.replica}) {
    for (Iter& iter : *iters) {
      if (iter.axis == axis) iter.stride = change(iter.stride);
    }
  }
  if (layout.offset.contains(axis)) layout.offset[axis] = change(layout.offset[axis]);
  return layout;
}

// By how many bits a swizzle moves when `count` elements become one.
int swizzle_shift(const Layout& layout, int64_t count) {
  if (count < 1) throw CompileError(format("cannot pack or unpack by {}", count));
  if (layout.swizzle && !std::has_single_bit(uint64_t(count))) {
    throw CompileError(
        format("a swizzled layout packs and unpacks by powers of two, not {}", count));
  }
  return std::countr_zero(uint64_t(count));
}

}  // namespace

Iters merged(const Iters& iters) {
  Iters result;
  for (const Iter& iter : iters) {
    if (is_int(iter.extent, 1)) continue;
    if (!result.empty() && result.back().axis == iter.axis &&
        same_size(result.back().stride, size_product(iter.extent, iter.stride))) {
      result.back() = {size_product(result.back().extent, iter.extent), iter.stride, iter.axis};
    } else {
      result.push_back(iter);
    }
  }
  return result;
}

Layout canonicalize(const Layout& layout) {
  Layout result = map_exprs(layout, arith::simplify);
  result.shard = merged(result.shard);
  if (result.shard.empty()) {
    result.shard = {make_iter(1, 1, layout.shard.empty() ? Axis::m : layout.shard[0].axis)};
  }
  std::sort(result.replica.begin(), result.replica.end(), sorts_before);
  result.replica = merged(result.replica);
  std::erase_if(result.offset, [](const auto& entry) { return is_int(entry.second, 0); });
  return result;
}

Layout fuse_thread_axes(const Layout& layout) {
  std::optional<ScopePair> chain = scope(layout);
  if (!chain || chain->inner >= Scope::cta) return layout;
  return fuse_thread_axes(layout,
                          axis_counting({chain->inner, std::min(chain->outer, Scope::cta)}));
}

Layout fuse_thread_axes(Layout layout, Axis target) {
  auto scaled = [&](const Expr& distance, Axis axis) {
    return size_product(distance, make_int(threads_per_step(axis) / threads_per_step(target)));
  };
  for (Iters* iters : {&layout.shard, &layout.replica}) {
    for (Iter& iter : *iters) {
      if (is_within_cta(iter.axis)) iter = {iter.extent, scaled(iter.stride, iter.axis), target};
    }
  }
  for (const auto& [axis, distance] : std::exchange(layout.offset, {})) {
    bool fuses = is_within_cta(axis);
    advance(layout.offset, fuses ? target : axis, fuses ? scaled(distance, axis) : distance);
  }
  return layout;
}

bool is_dense_run(const Layout& layout) {
  Layout normal = canonicalize(layout);
  return normal.shard.size() == 1 && is_memory(normal.shard[0].axis) &&
         is_int(normal.shard[0].stride, 1) && normal.replica.empty() && normal.offset.empty();
}

Layout storage(Layout layout) {
  for (Iters* iters : {&layout.shard, &layout.replica}) {
    std::erase_if(*iters, [](const Iter& iter) { return is_thread(iter.axis); });
  }
  std::erase_if(layout.offset, [](const auto& entry) { return is_thread(entry.first); });
  return checked(std::move(layout));
}

Layout unpack(Layout layout, int64_t count) {
  int shift = swizzle_shift(layout, count);
  if (layout.swizzle) layout.swizzle->per_element += shift;
  Axis axis = element_axis(layout);
  layout = map_distances(std::move(layout), axis,
                         [&](const Expr& e) { return size_product(e, make_int(count)); });
  layout.shard.push_back(make_iter(count, 1, axis));
  return checked(std::move(layout));
}

Layout pack(Layout layout, int64_t count) {
  int shift = swizzle_shift(layout, count);
  if (count == 1) return layout;
  Axis axis = element_axis(layout);
  auto refuse = [&, original = layout](const std::string& why) {
    return CompileError(format("cannot pack {} elements of {} into one: {}", count, original, why));
  };
  auto packed_extent = [&](const Iter& iter) {
    bool adjacent = iter.axis == axis && is_int(iter.stride, 1);
    return adjacent ? arith::exact_quotient(iter.extent, make_int(count)) : std::nullopt;
  };
  if (!packed_extent(layout.shard.back())) layout = canonicalize(layout);
  std::optional<Expr> extent = packed_extent(layout.shard.back());
  if (!extent)
    throw refuse(format("its last iter is not a multiple of {} adjacent elements", count));
  if (layout.swizzle) {
    if (layout.swizzle->per_element < shift) throw refuse("the swizzle parts them");
    layout.swizzle->per_element -= shift;
  }
  layout.shard.pop_back();
  std::erase_if(layout.shard, [&](const Iter& iter) {
    return iter.axis == axis && is_int(iter.extent, 1) &&
           !arith::exact_quotient(iter.stride, make_int(count));
  });
  layout = map_distances(std::move(layout), axis, [&](const Expr& e) {
    if (auto quotient = arith::exact_quotient(e, make_int(count))) return *quotient;
    throw refuse(format("the stride or offset {} is not a multiple of {}", e, count));
  });
  if (!is_int(*extent, 1) || layout.shard.empty()) {
    layout.shard.push_back({*extent, make_int(1), axis});
  }
  return layout;
}

Layout broadcast(Layout layout, const Expr& count, int64_t position, Axis axis) {
  auto places = int64_t(layout.shard.size()) + 1;
  if (position < -places || position >= places) {
    throw CompileError(format("a layout of {} iters has no position {}", places - 1, position));
  }
  layout.shard.insert(layout.shard.begin() + (position + places) % places,
                      {count, make_int(0), axis});
  return checked(std::move(layout));
}

}  // namespace ws::layout
