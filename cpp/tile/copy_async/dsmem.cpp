// dsmem: bulk copies from this CTA's shared memory to that of another in the cluster.
#include "expr/ops.h"
#include "support/error.h"
#include "tile/copy/copy.h"
#include "tile/copy_async/bulk.h"

namespace ws::tile {
namespace {

struct DsmemPlan {
  Copy copy;    // Its iters step from run to run.
  int64_t run;  // Elements that are adjacent on both sides.
  Expr peer;
  Expr barrier;
};

// Bytes move as they lie, so a swizzle must shuffle every run alike on both sides.
std::optional<Refusal> check_swizzles(const Copy& copy, int64_t run, const Site& site) {
  auto swizzle_of = [](const Tile& tile) {
    return tile.layout().swizzle && tile.layout().swizzle->swizzle_len > 0 ? tile.layout().swizzle
                                                                           : std::nullopt;
  };
  std::optional<layout::Swizzle> swizzle = swizzle_of(copy.src);
  if (swizzle != swizzle_of(copy.dst)) {
    return decline("moves bytes as they lie, but {} and {} are swizzled differently",
                   copy.dst.name(), copy.src.name());
  }
  if (!swizzle) return std::nullopt;
  auto in_phase = [&](const Expr& dst, const Expr& src) {
    return site.facts.divides(swizzle->block(), src) &&
           site.facts.divides(swizzle->period(), dst - src);
  };
  bool alike = run % swizzle->block() == 0 && in_phase(copy.dst.start(), copy.src.start());
  for (size_t i = 0; i < copy.src_iters.size(); ++i) {
    alike = alike && in_phase(copy.dst_iters[i].stride, copy.src_iters[i].stride);
  }
  if (alike) return std::nullopt;
  return decline(
      "needs whole swizzled rows of {} elements, at one place in the pattern on both sides",
      swizzle->block());
}

OrReason<DsmemPlan> plan_dsmem(const Call& call, const Site& site) {
  Space from = call.region("src").buffer->space();
  Space to = call.region("dst").buffer->space();
  if (from != Space::shared || to != Space::shared)
    return decline("copies shared to shared, not {} to {}", from, to);
  if (auto refusal = check_single_issuer(site)) return *refusal;
  if (!call.option("remote_cta_id") || !call.option("mbar"))
    return decline("needs remote_cta_id= and mbar=");
  Expr peer = call.option("remote_cta_id").value();
  if (auto rank = as_int(peer); rank && (*rank < 0 || *rank >= site.cluster_ctas)) {
    throw CompileError(
        format("remote_cta_id={} is outside the cluster of {} CTAs", *rank, site.cluster_ctas));
  }
  OrReason<Copy> copy = copy_of(call, site);
  if (!copy) return copy.refusal();

  int64_t run = take_run(*copy);
  if (auto refusal = check_swizzles(*copy, run, site)) return *refusal;
  if (auto refusal = check_bulk_alignment(*copy, run, site)) return *refusal;
  return DsmemPlan{*copy, run, cast(peer, dtypes::u32), barrier_of(call)};
}

void emit_dsmem(const DsmemPlan& plan, const Site& /*site*/, Emitter& b) {
  const Copy& copy = plan.copy;
  auto in_peer = [&](const char* name, const Expr& local) {
    Expr mapped = b.scalar(name, dtypes::u32);
    b.ptx("mapa.shared::cluster.u32", {mapped, local, plan.peer});
    return mapped;
  };
  Expr barrier = in_peer("peer_barrier", plan.barrier);
  repeat(b, size_of(copy.src_iters), [&](const Expr& i) {
    b.ptx("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes",
          {in_peer("peer_run", unswizzled_pointer(copy.dst, copy.dst.distance(copy.dst_iters, i))),
           unswizzled_pointer(copy.src, copy.src.distance(copy.src_iters, i)),
           make_int(plan.run * copy.src.bits() / 8, dtypes::u32), barrier});
  });
}

}  // namespace

void add_dsmem(Variants& variants) {
  variants.push_back(
      {"copy_async", "dsmem", 10, {"remote_cta_id", "mbar"}, planner(plan_dsmem, emit_dsmem)});
}

}  // namespace ws::tile
