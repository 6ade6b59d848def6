#include "analysis/overlap.h"

#include <algorithm>
#include <map>

#include "arith/sizes.h"
#include "expr/ops.h"
#include "expr/visit.h"

namespace ws::analysis {
namespace {

using layout::Axis;
using layout::Iter;
using layout::Iters;

// The bytes of its storage that a buffer lies within, as far as that is known.
struct Footprint {
  Origin origin;
  Space space;
  int64_t begin = INT64_MIN;
  int64_t end = INT64_MAX;
};

// The first position that a layout uses, and the one after the last.
std::optional<std::pair<int64_t, int64_t>> bounds_of(const layout::Layout& layout) {
  auto start = as_int(along(layout.offset, Axis::m));
  if (!start) return std::nullopt;
  int64_t begin = *start;
  int64_t end = *start + 1;
  for (const Iters* iters : {&layout.shard, &layout.replica}) {
    for (const Iter& iter : *iters) {
      if (is_thread(iter.axis)) continue;
      if (iter.axis != Axis::m || !as_int(iter.extent) || !as_int(iter.stride)) return std::nullopt;
      int64_t distance = (*as_int(iter.extent) - 1) * *as_int(iter.stride);
      (distance < 0 ? begin : end) += distance;
    }
  }
  int64_t block = layout.swizzle ? layout.swizzle->block() : 1;
  return std::pair(begin & -block, (end + block - 1) & -block);
}

Footprint footprint_of(const ir::Buffer& buffer, const Pointers& pointers) {
  Footprint footprint{pointers.origin(buffer->data), buffer->space()};
  auto first = as_int(buffer->elem_offset);
  auto bounds = bounds_of(layout_of(buffer));
  if (!footprint.origin.byte_offset || !first || !bounds) return footprint;
  int64_t bits = int64_t{buffer->dtype.storage_bits()} * buffer->dtype.lanes;
  footprint.begin = *footprint.origin.byte_offset + ((*first + bounds->first) * bits >> 3);
  footprint.end = *footprint.origin.byte_offset + (((*first + bounds->second) * bits + 7) >> 3);
  return footprint;
}

bool may_share(const Footprint& a, const Footprint& b, const Pointers& pointers) {
  Aliasing aliasing = pointers.aliasing(a.origin, a.space, b.origin, b.space);
  if (aliasing != Aliasing::same_storage) return aliasing != Aliasing::never;
  return a.begin < b.end && b.begin < a.end;
}

bool ends_before(const ir::Range& a, const ir::Range& b, const arith::Facts& facts) {
  DType dtype = promote(promote(a.min.dtype(), a.extent.dtype()), b.min.dtype());
  dtype = dtype.bits > 32 ? dtypes::i64 : dtypes::i32;
  return facts.proves(le(cast(a.min, dtype) + cast(a.extent, dtype), cast(b.min, dtype)));
}

}  // namespace

bool strides_nest(const Iters& iters) {
  std::vector<std::tuple<Axis, int64_t, Expr>> steps;
  for (const Iter& iter : iters) {
    if ((is_thread(iter.axis) && !is_int(iter.stride, 0)) || is_int(iter.extent, 1)) continue;
    if (!as_int(iter.stride)) return false;
    steps.emplace_back(iter.axis, std::abs(*as_int(iter.stride)), iter.extent);
  }
  std::ranges::sort(steps, {}, [](const auto& step) { return std::get<1>(step); });
  std::map<Axis, std::optional<int64_t>> reached;
  for (const auto& [axis, stride, extent] : steps) {
    std::optional<int64_t>& reach = reached.try_emplace(axis, 0).first->second;
    if (!reach || stride <= *reach) return false;
    reach = as_int(extent) ? std::optional(*reach + (*as_int(extent) - 1) * stride) : std::nullopt;
  }
  return true;
}

bool same_view(const ir::Buffer& a, const ir::Buffer& b) {
  return equal(a->data, b->data) && a->dtype == b->dtype && equal(a->elem_offset, b->elem_offset) &&
         std::equal(a->shape.begin(), a->shape.end(), b->shape.begin(), b->shape.end(),
                    ExprEqual()) &&
         layout::equal(layout_of(a), layout_of(b));
}

bool is_one_to_one(const ir::Buffer& buffer) {
  return (!buffer->layout && buffer->strides.empty()) || strides_nest(layout_of(buffer).shard);
}

Aliasing AliasAnalysis::between(const ir::Buffer& a, const ir::Buffer& b) const {
  return pointers_.aliasing(pointers_.origin(a->data), a->space(), pointers_.origin(b->data),
                            b->space());
}

bool AliasAnalysis::may_overlap(const ir::Region& a, const ir::Region& b) const {
  if (!same_view(a.buffer, b.buffer) || !is_one_to_one(a.buffer)) {
    return may_share(footprint_of(a.buffer, pointers_), footprint_of(b.buffer, pointers_),
                     pointers_);
  }
  for (size_t d = 0; d < a.ranges.size(); ++d) {
    if (ends_before(a.ranges[d], b.ranges[d], facts_) ||
        ends_before(b.ranges[d], a.ranges[d], facts_)) {
      return false;
    }
  }
  return true;
}

bool AliasAnalysis::may_read(const Expr& value, const ir::Region& region) const {
  Footprint written = footprint_of(region.buffer, pointers_);
  return contains(value, [&](const Expr& e) {
    if (e.op() != Op::Load) return false;
    Footprint read{pointers_.origin_of_element(e), e[0]->type.space};
    if (read.origin.byte_offset) {
      read.begin = *read.origin.byte_offset;
      read.end = read.begin + e.dtype().bytes();
    }
    return may_share(written, read, pointers_);
  });
}

bool AliasAnalysis::in_step(const ir::Region& a, const ir::Region& b) const {
  auto agree = [&](const ir::Range& x, const ir::Range& y) {
    Expr extent = facts_.simplify(x.extent);
    return arith::same_size(extent, facts_.simplify(y.extent)) &&
           (is_int(extent, 1) || equal(x.min, y.min));
  };
  return same_view(a.buffer, b.buffer) && is_one_to_one(a.buffer) &&
         std::equal(a.ranges.begin(), a.ranges.end(), b.ranges.begin(), agree);
}

bool AliasAnalysis::in_step_if_one_tensor(const ir::Region& a, const ir::Region& b) const {
  for (const ir::Region* region : {&a, &b}) {
    if (pointers_.origin(region->buffer->data).byte_offset != 0) return false;
  }
  ir::BufferNode moved = *a.buffer;
  moved.data = b.buffer->data;
  return in_step({std::make_shared<const ir::BufferNode>(moved), a.ranges}, b);
}

}  // namespace ws::analysis
