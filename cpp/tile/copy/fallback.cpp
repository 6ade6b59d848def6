// fallback: a loop over the elements, for any copy that has no better variant.
#include <algorithm>

#include "expr/ops.h"
#include "tile/copy/copy.h"

namespace ws::tile {
namespace {

// Longer loops over local storage are left rolled, and the storage goes to memory.
constexpr int64_t kMaxRegisters = 256;

struct ElementPlan {
  ir::Region dst;
  ir::Region src;
  // The sides that are spread over threads, with iters that agree one by one if both are.
  std::optional<Tile> dst_tile;
  std::optional<Tile> src_tile;
  Iters dst_iters;
  Iters src_iters;
  std::vector<Expr> thread_digits;
  Expr takes_part;
  std::string warning;
};

bool is_distributed(const ir::Region& region) {
  return region.buffer->layout && has_thread_axes(*region.buffer->layout);
}

bool is_local(const ir::Region& region) { return region.buffer->space() == Space::local; }

// The element at `position`, which has an index for each dimension of more than one element.
Expr element_at(const ir::Region& region, const std::vector<Expr>& position, const Site& site) {
  std::vector<Expr> indices;
  auto next = position.begin();
  for (const auto& [min, extent] : region.ranges) {
    indices.push_back(is_int(site.facts.simplify(extent), 1) ? min : min + *next++);
  }
  return ir::element(region.buffer, indices);
}

std::optional<Refusal> check_same_owners(ElementPlan& plan, const Site& site) {
  auto other_thread = [](const Iter& a, const Iter& b) {
    return (moves_thread(a) || moves_thread(b)) && (a.axis != b.axis || !equal(a.stride, b.stride));
  };
  bool agree = refine_together(plan.dst_iters, plan.src_iters);
  for (size_t i = 0; agree && i < plan.dst_iters.size(); ++i) {
    agree = !other_thread(plan.dst_iters[i], plan.src_iters[i]);
  }
  auto copies = [&](const Tile& tile) {
    layout::Position first{{Axis::tx, along(tile.layout().offset, Axis::tx)}};
    return layout::canonicalize({{}, tile.layout().replica, first});
  };
  if (agree && equal(copies(*plan.dst_tile), copies(*plan.src_tile))) return std::nullopt;
  return decline("{} and {} give elements to different threads of the {}; go through shared memory",
                 plan.dst_tile->name(), plan.src_tile->name(), site.scope);
}

OrReason<ElementPlan> plan_distributed(ElementPlan plan, const Site& site) {
  for (bool is_dst : {true, false}) {
    const ir::Region& region = is_dst ? plan.dst : plan.src;
    if (!is_distributed(region)) {
      if (!is_local(region)) continue;
      return decline("{} is spread over threads, but each thread has all of {}",
                     (is_dst ? plan.src : plan.dst).buffer->name, region.buffer->name);
    }
    OrReason<Tile> tile = tile_of(region, site);
    if (!tile) return tile.refusal();
    (is_dst ? plan.dst_tile : plan.src_tile) = *tile;
    (is_dst ? plan.dst_iters : plan.src_iters) = tile->layout().shard;
  }
  if (plan.dst_tile && plan.src_tile) {
    if (auto refusal = check_same_owners(plan, site)) return *refusal;
  }
  OrReason<Owner> owner = plan.dst_tile
                              ? owner_of(*plan.dst_tile, plan.dst_iters, site.thread, site)
                              : owner_of(*plan.src_tile, plan.src_iters, site.thread, site);
  if (!owner) return owner.refusal();
  plan.thread_digits = owner->digits;
  plan.takes_part = plan.dst_tile ? owner->holds : owner->holds_first_copy;
  return plan;
}

OrReason<ElementPlan> plan_elements(const Call& call, const Site& site) {
  ElementPlan plan{call.operand(0).region(), call.operand(1).region()};
  check_copy(plan.dst, plan.src, site);
  for (const ir::Region& region : {plan.dst, plan.src}) {
    check_bounds(region, site);
    if (region.buffer->space() == Space::tmem) return decline("does not reach tensor memory");
    if (region.buffer->dtype.storage_bits() * region.buffer->dtype.lanes < 8) {
      return decline("moves whole bytes, and {} is smaller", region.buffer->dtype);
    }
  }
  Iters replicas = layout_of(plan.dst.buffer).replica;
  if (std::any_of(replicas.begin(), replicas.end(),
                  [](const Iter& r) { return is_memory(r.axis); })) {
    return decline("would fill only one of the replicas that {} keeps in memory",
                   plan.dst.buffer->name);
  }
  plan.warning = format("this copy from {} to {} moves one element at a time",
                        plan.src.buffer->space(), plan.dst.buffer->space());
  if (call.option("dispatch")) plan.warning.clear();
  if (is_distributed(plan.dst) || is_distributed(plan.src)) return plan_distributed(plan, site);
  if (is_local(plan.src) && !is_local(plan.dst) && site.threads > 1) {
    return decline("each of the {} threads has its own {}; its layout must say which holds what",
                   site.threads, plan.src.buffer->name);
  }
  // Every thread fills its own registers; memory needs filling only once.
  plan.takes_part = is_local(plan.dst) ? make_bool(true) : eq(site.thread, 0);
  if (!plan.warning.empty() && !is_int(plan.takes_part, 1)) plan.warning += ", in one thread";
  return plan;
}

void emit_own_elements(const ElementPlan& plan, const Site& site, Emitter& b) {
  const Tile& tile = plan.dst_tile ? *plan.dst_tile : *plan.src_tile;
  const Iters& iters = plan.dst_tile ? plan.dst_iters : plan.src_iters;
  int64_t count = 1;
  for (const Iter& iter : iters) count *= moves_thread(iter) ? 1 : extent_of(iter);
  b.unroll(count, [&](const Expr& i) {
    Expr flat = make_int(0);
    Expr dst_slot = make_int(0);
    Expr src_slot = make_int(0);
    int64_t weight = count;
    for (size_t k = 0; k < iters.size(); ++k) {
      Expr digit = plan.thread_digits[k];
      if (!digit) digit = floormod(floordiv(i, weight /= extent_of(iters[k])), extent_of(iters[k]));
      flat = flat * extent_of(iters[k]) + digit;
      if (plan.dst_tile) dst_slot = dst_slot + plan.dst_tile->distance({plan.dst_iters[k]}, digit);
      if (plan.src_tile) src_slot = src_slot + plan.src_tile->distance({plan.src_iters[k]}, digit);
    }
    std::vector<Expr> position;
    weight = tile.size();
    for (int64_t extent : tile.shape) {
      if (extent > 1) position.push_back(floormod(floordiv(flat, weight /= extent), extent));
    }
    b.store(
        plan.dst_tile ? plan.dst_tile->element(dst_slot) : element_at(plan.dst, position, site),
        plan.src_tile ? plan.src_tile->element(src_slot) : element_at(plan.src, position, site));
  });
}

void emit_loops(const ElementPlan& plan, const Site& site, Emitter& b, size_t dimension,
                std::vector<Expr> position, int64_t expanded) {
  if (dimension == plan.dst.ranges.size()) {
    return b.store(element_at(plan.dst, position, site), element_at(plan.src, position, site));
  }
  Expr extent = site.facts.simplify(plan.dst.ranges[dimension].extent);
  if (is_int(extent, 1)) return emit_loops(plan, site, b, dimension + 1, position, expanded);
  int64_t count = as_int(extent).value_or(kMaxRegisters + 1);
  bool expands = (is_local(plan.dst) || is_local(plan.src)) && count <= kMaxRegisters / expanded;
  auto body = [&](const Expr& i) {
    position.push_back(i);
    emit_loops(plan, site, b, dimension + 1, position,
               expands ? expanded * std::max<int64_t>(count, 1) : expanded);
  };
  expands ? b.unroll(count, body) : b.serial(extent, body);
}

void emit_elements(const ElementPlan& plan, const Site& site, Emitter& b) {
  b.when(plan.takes_part, [&] {
    if (plan.dst_tile || plan.src_tile) return emit_own_elements(plan, site, b);
    emit_loops(plan, site, b, 0, {}, 1);
  });
}

}  // namespace

void add_element_copy(Variants& variants) {
  variants.push_back({"copy", "fallback", 0, {}, planner(plan_elements, emit_elements)});
}

}  // namespace ws::tile
