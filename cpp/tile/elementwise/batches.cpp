#include "tile/elementwise/batches.h"

#include <algorithm>

#include "expr/ops.h"
#include "ir/intrinsic.h"

namespace ws::tile {
namespace {

constexpr int kVectorBits = 128;
// Held results take a thread's stack. Past this many, a check at the launch is the better buy.
constexpr int64_t kMaxResultsHeldOfTensors = 256;

int64_t run_of(const Access& access, const LoopNest::Loop& step, const Site& site) {
  const Source& source = access.source;
  auto dim = std::ranges::find(source.dims, step.dim);
  if (dim == source.dims.end()) return 1;
  DType dtype = source.region.buffer->dtype;
  auto tile = tile_of(source.region, site);
  if (!tile || dtype.is_vector() || dtype.is_bool()) return 1;
  return run_along(*tile, dim - source.dims.begin(), step.weight, site);
}

// Registers are 32 bits wide, so only narrower elements gain from travelling together.
bool suits_vector(const Access& access, const Batches& plan, const Site& site) {
  if (!access.source.is_region() || access.elsewhere || plan.lanes == 1) return false;
  const ir::BufferNode& buffer = *access.source.region.buffer;
  return (buffer.space() != Space::local || buffer.dtype.bits < 32) &&
         plan.lanes * buffer.dtype.storage_bits() <= kVectorBits &&
         run_of(access, plan.step, site) % plan.lanes == 0;
}

// A batch is all elements or all padding.
bool splits_into_batches(const Batches& plan, int64_t lanes, const Site& site) {
  const auto& [dim, extent, weight] = plan.nest.loops.back();
  return site.facts.divides(lanes, extent) &&
         (!plan.leader || !plan.leader->padded[dim] ||
          (site.facts.divides(lanes * weight, plan.leader->extents[dim]) &&
           site.facts.divides(lanes * weight, plan.leader->start[dim])));
}

void order_accesses(Batches& plan, const Site& site) {
  bool few = as_int(plan.nest.turns()).value_or(INT32_MAX) * plan.lanes <= kMaxResultsHeldOfTensors;
  for (const Access& access : plan.sources) {
    if (access.elsewhere || !may_be_overwritten(access.source, plan.work.dst, site)) continue;
    auto apart = few ? std::nullopt : tensors_apart(access.source, plan.work.dst, site);
    if (apart) plan.apart.insert(plan.apart.end(), apart->begin(), apart->end());
    plan.deferred = plan.deferred || !apart;
  }
}

class Writer {
 public:
  Writer(const Batches& plan, const Site& site, Emitter& b)
      : plan_(plan),
        site_(site),
        b_(b),
        arithmetic_(b, site, plan.work.rounding),
        sources_(plan.sources) {}

  void run() {
    bind_scalars();
    for (Access& source : sources_) {
      if (source.elsewhere) source.fetch(*plan_.leader, plan_.barrier, site_, b_);
    }
    bool is_private = plan_.work.dst.buffer->space() == Space::local;
    DType dtype = plan_.work.dst.buffer->dtype;
    produce(b_, plan_.nest,
            {.dtype = dtype.with_lanes(dtype.lanes * plan_.lanes),
             .deferred = plan_.deferred,
             .compute = [&](const Point& point) { return compute(point); },
             .store = [&](const Point& point, const Expr& value) { store(point, value); },
             .before_deferred_stores = [&] { synchronize(!is_private); },
             .wanted = [&](const Point& point) { return is_wanted(point); }});
    synchronize(plan_.ends_with_barrier);
  }

 private:
  void bind_scalars() {
    for (Access& access : sources_) {
      Expr& value = access.source.value;
      if (!value || is_constant(value) || ir::is_per_element(value)) continue;
      value = b_.let("scalar", value);
    }
  }

  void synchronize(bool needed) {
    if (needed && plan_.barrier) b_.evaluate(plan_.barrier);
  }

  Expr is_wanted(const Point& point) const {
    return plan_.leader ? plan_.leader->writes(point) : make_bool(true);
  }

  Point neighbour(Point point, int lane) const {
    if (lane > 0) point[plan_.step.dim] = point[plan_.step.dim] + lane * plan_.step.weight;
    return point;
  }

  Expr element(const Access& access, const Point& point) const {
    return access.element(plan_.leader, point);
  }

  Expr vector_at(const Access& access, const Point& point) const {
    Expr first = element(access, point);
    return load(first.dtype().with_lanes(plan_.lanes), first[0], first[1]);
  }

  Expr read_one(const Access& access, const Point& point) const {
    if (access.source.is_region()) return element(access, point);
    return at_coordinate(access.source.value,
                         plan_.leader ? plan_.leader->coordinate(point) : point);
  }

  Lanes read(const Access& access, const Point& point) {
    if (!access.source.is_region() && !access.source.value) return {};
    if (access.as_vector) return arithmetic_.split(vector_at(access, point));
    Lanes lanes(plan_.lanes);
    for (int i = 0; i < plan_.lanes; ++i) lanes[i] = read_one(access, neighbour(point, i));
    return lanes;
  }

  Expr compute(const Point& point) {
    std::vector<Lanes> operands;
    operands.reserve(sources_.size());
    for (const Access& source : sources_) operands.push_back(read(source, point));
    Lanes results = plan_.work.compute(arithmetic_, operands);
    return plan_.lanes == 1 ? results[0] : make_vector(std::move(results));
  }

  void store(const Point& point, const Expr& value) {
    if (plan_.dst.as_vector) return b_.store(vector_at(plan_.dst, point), value);
    for (int i = 0; i < plan_.lanes; ++i) {
      b_.store(element(plan_.dst, neighbour(point, i)), plan_.lanes == 1 ? value : lane(value, i));
    }
  }

  const Batches& plan_;
  const Site& site_;
  Emitter& b_;
  Arithmetic arithmetic_;
  std::vector<Access> sources_;
};

}  // namespace

Batches unbatched(const Elementwise& work, const Site& site) {
  Batches plan{.work = work, .dst = access_to(work.dst), .nest = row_major_loops(work.dst, site)};
  for (const Source& source : work.sources) plan.sources.push_back({source});
  return plan;
}

OrReason<Batches> led(Batches plan, const Site& site) {
  auto leader = leader_of(plan.work.dst, plan.sources, site);
  if (!leader) return leader.refusal();
  plan.leader = *leader;
  plan.nest = leader->nest;
  plan.dst.fragment = leader->fragment;
  for (Access& source : plan.sources) {
    if (auto refusal = locate_source(source, *leader, site)) return *refusal;
  }
  return plan;
}

int64_t widest_batch(const Batches& plan, const Site& site) {
  if (plan.nest.loops.empty()) return 1;
  const LoopNest::Loop& step = plan.nest.loops.back();
  int64_t lanes = plan.leader ? 2 : 1;
  int64_t most = kVectorBits;
  bool writes_memory = plan.work.dst.buffer->space() != Space::local;
  auto note = [&](const Access& access, bool sets_width) {
    const ir::BufferNode& buffer = *access.source.region.buffer;
    bool in_memory = buffer.space() != Space::local;
    // Eight halves of memory may meet eight floats in registers.
    most = std::min<int64_t>(most, (in_memory ? 1 : 2) * kVectorBits / buffer.dtype.storage_bits());
    if (in_memory && sets_width) lanes = std::max(lanes, run_of(access, step, site));
  };
  note(plan.dst, true);
  for (const Access& access : plan.sources) {
    if (access.source.is_region()) note(access, !writes_memory);
  }
  lanes = std::min(lanes, most);
  while (lanes > 2 && (plan.leader ? !splits_into_batches(plan, lanes, site)
                                   : lanes > as_int(plan.nest.turns()).value_or(lanes))) {
    lanes /= 2;
  }
  return lanes;
}

OrReason<Batches> batched(Batches plan, int64_t lanes, const Site& site) {
  std::vector<LoopNest::Loop>& loops = plan.nest.loops;
  bool scalars = !plan.work.working.is_vector() && !plan.work.dst.buffer->dtype.is_vector();
  if (scalars && !loops.empty() && splits_into_batches(plan, lanes, site)) {
    plan.lanes = int(lanes);
    plan.step = loops.back();
    loops.back() = {plan.step.dim, floordiv(plan.step.extent, lanes), plan.step.weight * lanes};
  }
  plan.dst.as_vector = suits_vector(plan.dst, plan, site);
  for (Access& access : plan.sources) access.as_vector = suits_vector(access, plan, site);
  order_accesses(plan, site);
  if (plan.deferred && !can_defer(plan.nest)) {
    return decline("cannot hold {} results a thread until it has read a source that may overlap {}",
                   plan.nest.turns(), plan.work.dst.buffer->name);
  }
  plan.detail = format("{} at a time in {}{}", plan.lanes, plan.work.working,
                       plan.deferred ? "; reads all before it writes" : "");
  return plan;
}

void emit_batches(const Batches& plan, const Site& site, Emitter& b) {
  Writer(plan, site, b).run();
}

void add_elementwise(Variants& variants, const std::string& name, int priority,
                     const std::vector<std::string>& options,
                     OrReason<Batches> (*plan)(const Call&, const Site&)) {
  for (const Operation& operation : elementwise_operations()) {
    variants.push_back(
        {std::string(operation.name), name, priority, options, planner(plan, emit_batches)});
  }
}

}  // namespace ws::tile
