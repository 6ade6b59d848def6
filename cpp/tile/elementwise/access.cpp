#include "tile/elementwise/access.h"

#include <algorithm>

#include "expr/ops.h"
#include "expr/visit.h"
#include "ir/intrinsic.h"
#include "tile/operands/scratch.h"

namespace ws::tile {
namespace {

bool varies_along(const Fragment& fragment, size_t dim) {
  auto steps = [&](const Digit& digit) { return digit.dim == dim && digit.stride != 0; };
  return std::ranges::any_of(fragment.threads, steps) || std::ranges::any_of(fragment.slots, steps);
}

// Both cover the group. So if the source deals out its own dimensions as the leader does, its
// replicas reach just the threads that the leader spreads the others over.
bool is_at_hand(const Spread& source, const Following& dims, const Spread& leader) {
  for (size_t d = 0; d < dims.size(); ++d) {
    if (!varies_along(*source.fragment, d)) continue;
    if (!equal(source.start[d], dims[d] ? leader.start[*dims[d]] : make_int(0)) ||
        !dealt_alike(source.threads, d, leader.threads, dims[d]))
      return false;
  }
  return true;
}

}  // namespace

Expr Access::element(const std::optional<Spread>& leader, const Point& point) const {
  if (fetched) return ir::element(fetched, {turn_at(leader->nest, point)});
  if (fragment) return fragment->element(follow(source.dims, point));
  return element_at(source.region, follow(source.dims, leader ? leader->coordinate(point) : point));
}

void Access::fetch(const Spread& leader, const Expr& barrier, const Site& site, Emitter& b) {
  const Spread& from = *elsewhere;
  DType dtype = source.region.buffer->dtype;
  fetched = b.local("fetched", std::max<int64_t>(1, *as_int(leader.nest.turns())), dtype);
  if (shuffles) return emit_shuffles(*shuffles, from, source.dims, leader, fetched, b);
  Scratch scratch(b, site, barrier, *as_int(row_major_loops(source.region, site).size()), 1,
                  {dtype});
  auto write = [&](const Point& point, const Expr& /*turn*/) {
    scratch.put(logical_and(from.is_first_copy(), from.is_real(point)),
                row_major_index(from.coordinate(point), from.extents), make_int(0),
                {from.element(point)});
  };
  auto read = [&](const Point& point, const Expr& turn) {
    Expr place = row_major_index(follow(source.dims, leader.coordinate(point)), from.extents);
    scratch.take(leader.is_real(point), place, [&](const Scratch::Row& row) {
      b.store(ir::element(fetched, {turn}), row(make_int(0))[0]);
    });
  };
  scratch.run([&] { from.nest.run(b, write); }, [&] { leader.nest.run(b, read); });
}

Access access_to(const ir::Region& dst) {
  Access access{{dst}};
  for (size_t d = 0; d < dst.ranges.size(); ++d) access.source.dims.emplace_back(d);
  return access;
}

OrReason<Spread> leader_of(const ir::Region& dst, const std::vector<Access>& sources,
                           const Site& site) {
  auto own = source_spread_of(dst, site);
  if (!own || !own->in_memory()) return own;
  for (const Access& access : sources) {
    const Source& source = access.source;
    if (!source.is_region() || source.region.buffer->space() != Space::local) continue;
    own->nest.in_registers = true;
    auto tile = spread_of(source.region, site);
    if (!tile || !tile->fragment) continue;
    if (auto alike = spread_like(*tile, source.dims, dst, site)) return *alike;
  }
  return own;
}

std::optional<Refusal> locate_source(Access& access, const Spread& leader, const Site& site) {
  const ir::Region& region = access.source.region;
  if (!access.source.is_region() || region.buffer->space() != Space::local) return std::nullopt;
  // One element of the thread's own is a scalar.
  if (!is_distributed(region) && long_dimensions(shape_of(region, site)).empty())
    return std::nullopt;
  auto spread = source_spread_of(region, site);
  if (!spread) return spread.refusal();
  if (!spread->fragment || is_at_hand(*spread, access.source.dims, leader)) {
    access.fragment = spread->fragment;
    return std::nullopt;
  }
  if (auto refusal = check_plain_elements(region.buffer)) return refusal;
  if (!can_defer(leader.nest)) {
    return decline("cannot hold {} elements of {} in each thread", leader.nest.turns(),
                   region.buffer->name);
  }
  access.elsewhere = *spread;
  access.shuffles = plan_shuffles(*spread, access.source.dims, leader, site);
  return std::nullopt;
}

bool may_be_overwritten(const Source& source, const ir::Region& dst, const Site& site) {
  if (source.is_region())
    return site.aliases().may_overlap(source.region, dst) &&
           !site.aliases().in_step(source.region, dst);
  return source.value && ir::is_per_element(source.value) &&
         site.aliases().may_read(source.value, dst);
}

std::optional<std::vector<analysis::Apart>> tensors_apart(const Source& source,
                                                          const ir::Region& dst, const Site& site) {
  using analysis::Aliasing;
  analysis::Origin written = site.pointers.origin(dst.buffer->data);
  std::vector<analysis::Apart> pairs;
  bool only_tensors = true;
  auto note = [&](const Expr& pointer, bool may_coincide) {
    analysis::Origin read = site.pointers.origin(pointer);
    Aliasing aliasing =
        site.pointers.aliasing(written, dst.buffer->space(), read, pointer->type.space);
    if (aliasing == Aliasing::tensors)
      pairs.push_back({written.storage, read.storage, may_coincide});
    only_tensors = only_tensors && (aliasing == Aliasing::tensors || aliasing == Aliasing::never);
  };
  if (source.is_region()) {
    // One tensor may be passed for both if the call then works in place.
    note(source.region.buffer->data, site.aliases().in_step_if_one_tensor(source.region, dst));
  }
  visit(source.value, [&](const Expr& e) {
    if (e.op() == Op::Load) note(e[0], false);
  });
  return only_tensors ? std::optional(pairs) : std::nullopt;
}

}  // namespace ws::tile
