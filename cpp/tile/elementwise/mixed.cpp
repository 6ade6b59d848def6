// mixed: elementwise operations between any of registers, shared and global memory.
//
// A tile in registers says which thread works on what, and a source that other threads hold comes
// by shuffles or through shared memory. With no such tile, consecutive threads take consecutive
// vectors.
#include <algorithm>

#include "tile/copy/copy.h"
#include "tile/elementwise/batches.h"
#include "tile/operands/scratch.h"

namespace ws::tile {
namespace {

OrReason<Batches> dealt_out(const Elementwise& work, const Call& call, const Site& site) {
  Batches plan = unbatched(work, site);
  bool in_registers = false;
  for (const ir::Region* region : call.regions()) {
    if (region->buffer->space() == Space::local) {
      in_registers = true;
    } else if (auto refusal = check_plain_elements(region->buffer)) {
      return *refusal;
    }
  }
  if (in_registers) return led(std::move(plan), site);
  plan.nest.threads = site.threads;
  plan.nest.thread = site.thread;
  return plan;
}

OrReason<Batches> plan_mixed(const Call& call, const Site& site) {
  auto work = elementwise_of(call, std::nullopt, site);
  if (!work) return work.refusal();
  auto dealt = dealt_out(*work, call, site);
  if (!dealt) return dealt;
  auto plan = batched(*dealt, widest_batch(*dealt, site), site);
  if (!plan) return plan;
  Space space = work->dst.buffer->space();
  plan->ends_with_barrier = space == Space::shared;
  bool waits = plan->ends_with_barrier || (plan->deferred && space == Space::global);
  for (const Access& source : plan->sources) {
    if (!source.elsewhere) continue;
    const std::string& name = source.source.region.buffer->name;
    plan->detail += format("; {} goes through {}", name.empty() ? "a source" : name,
                           source.shuffles ? "shuffles" : "shared memory");
    waits = waits || source.needs_scratch();
  }
  if (!waits) return plan;
  auto barrier = scratch_barrier(call, site);
  if (!barrier) return barrier.refusal();
  plan->barrier = *barrier;
  return plan;
}

OrReason<Batches> plan_relayout(const Call& call, const Site& site) {
  check_copy(call.region("dst"), call.region("src"), site);
  for (const ir::Region* region : call.regions()) {
    if (region->buffer->space() != Space::local || !is_distributed(*region))
      return decline("copies between two tiles that are spread over the group's registers");
  }
  return plan_mixed(call, site);
}

}  // namespace

void add_mixed_elementwise(Variants& variants) {
  add_elementwise(variants, "mixed", -10, {"rounding_mode", "barrier"}, plan_mixed);
  variants.push_back({"copy", "relayout", -10, {"barrier"}, planner(plan_relayout, emit_batches)});
}

}  // namespace ws::tile
