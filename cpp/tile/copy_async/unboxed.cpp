// bulk and fallback: one thread's copy between global memory and a shared region that no box of a
// tensor map can address. The caller waits for it as for TMA.
#include <algorithm>

#include "expr/ops.h"
#include "layout/named.h"
#include "tile/copy/guarded.h"
#include "tile/copy_async/bulk.h"

namespace ws::tile {
namespace {

constexpr int64_t kBoxAlignmentBits = 128 * 8;

// Whether its swizzle is TMA's, and each of its dense parts may start on 128 bytes.
bool suits_boxes(const ir::Region& shared, const Site& site) {
  OrReason<Tile> tile = tile_of(shared, site);
  if (!tile || !swizzle_mode(tile->layout().swizzle, shared.buffer->dtype)) return false;
  Iters iters = layout::merged(tile->layout().shard);
  Iters same = iters;
  sort_together(iters, same);
  for (int64_t run = 1; !iters.empty() && is_int(iters.back().stride, run); iters.pop_back())
    run *= extent_of(iters.back());
  auto may_be_aligned = [&](const Expr& offset) {
    return as_int(offset).value_or(0) * tile->bits() % kBoxAlignmentBits == 0;
  };
  return may_be_aligned(shared.buffer->elem_offset + tile->start()) &&
         std::ranges::all_of(iters, [&](const Iter& iter) { return may_be_aligned(iter.stride); });
}

// Gives a load's barrier, or null for a store. What is wrong with a tile that was laid out for TMA
// is better mended than worked around, so that is declined.
OrReason<Expr> check_unboxed(const Call& call, const Site& site) {
  const ir::Region& dst = call.region("dst");
  const ir::Region& src = call.region("src");
  bool loads = src.buffer->space() == Space::global;
  const ir::Region& shared = loads ? dst : src;
  if (shared.buffer->space() != Space::shared ||
      (loads ? src : dst).buffer->space() != Space::global) {
    return decline("copies between global and shared, not {} to {}", src.buffer->space(),
                   dst.buffer->space());
  }
  if (auto refusal = check_single_issuer(site)) return *refusal;
  if (loads != bool(call.option("mbar"))) return decline("takes mbar= for a load, and only then");
  if (!call.option("dispatch") && suits_boxes(shared, site))
    return decline("is for a shared region that TMA's boxes cannot address");
  return loads ? barrier_of(call) : Expr();
}

bool is_inside_its_buffer(const ir::Region& region, const Site& site) {
  for (size_t d = 0; d < region.ranges.size(); ++d) {
    Expr first = cast(region.ranges[d].min, dtypes::i64);
    Expr stop = first + cast(region.ranges[d].extent, dtypes::i64);
    if (!site.facts.proves(ge(first, 0)) ||
        !site.facts.proves(le(stop, cast(region.buffer->shape[d], dtypes::i64))))
      return false;
  }
  return true;
}

struct BulkPlan {
  Copy copy;  // Its iters step from run to run.
  int64_t bytes;
  Expr barrier;
  std::string detail;
};

OrReason<BulkPlan> plan_bulk(const Call& call, const Site& site) {
  OrReason<Expr> barrier = check_unboxed(call, site);
  if (!barrier) return barrier.refusal();
  const ir::Region& global = call.region(*barrier ? "src" : "dst");
  if (!is_inside_its_buffer(global, site))
    return decline("cannot clip, and the region may pass the edge of {}", global.buffer->name);
  OrReason<Copy> copy = copy_of(call, site);
  if (!copy) return copy.refusal();
  if (copy->dst.layout().swizzle || copy->src.layout().swizzle) return decline("cannot swizzle");
  int64_t run = take_run(*copy);
  if (auto refusal = check_bulk_alignment(*copy, run, site)) return *refusal;
  int64_t bytes = run * copy->src.bits() / 8;
  return BulkPlan{*copy, bytes, *barrier, format("runs of {} bytes", bytes)};
}

void emit_bulk(const BulkPlan& plan, const Site& /*site*/, Emitter& b) {
  const Copy& copy = plan.copy;
  repeat(b, size_of(copy.src_iters), [&](const Expr& i) {
    std::vector<ptx::Argument> args{copy.dst.pointer(copy.dst.distance(copy.dst_iters, i)),
                                    copy.src.pointer(copy.src.distance(copy.src_iters, i)),
                                    make_int(plan.bytes, dtypes::u32)};
    if (!plan.barrier) return b.ptx("cp.async.bulk.global.shared::cta.bulk_group", args);
    args.emplace_back(plan.barrier);
    b.ptx("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes", args);
  });
}

// The thread copies at once, filling and clipping as TMA does, and then reports the bytes itself.
OrReason<Lowering> plan_at_once(const Call& call, const Site& site) {
  OrReason<Expr> barrier = check_unboxed(call, site);
  if (!barrier) return barrier.refusal();
  ir::TileCall masked{"copy", call.ir().scope, call.ir().args, {{"mask", {"bounds"}}}};
  if (*barrier) masked.options.emplace_back("other", ir::TileArg{make_int(0)});
  if (call.region(*barrier ? "src" : "dst").buffer->may_overhang)
    return decline("cannot see the edge of a tensor through a view");
  auto copy = guarded::plan_guarded(Call(masked), site);
  if (!copy) return copy.refusal();
  Expr bytes = row_major_loops(call.region("dst"), site).size() * copy->dtype().bytes();
  auto emit = [copy = *copy, barrier = *barrier, bytes, &site](Emitter& b) {
    emit_guarded(copy, site, b);
    b.ptx("fence.proxy.async", {});
    if (!barrier) return;
    b.ptx("fence.acq_rel.cta", {});
    b.ptx("mbarrier.complete_tx.relaxed.cta.shared::cta.b64", {barrier, cast(bytes, dtypes::u32)});
  };
  Lowering lowering{.emit = emit, .apart = copy->apart, .has_usual_path = true};
  if (!call.option("dispatch"))
    lowering.warning = "TMA cannot address this shared region, so one thread copies it at once";
  return lowering;
}

}  // namespace

void add_unboxed_copies(Variants& variants) {
  variants.push_back({.op = "copy_async",
                      .name = "bulk",
                      .priority = 2,
                      .options = {"mbar"},
                      .plan = planner(plan_bulk, emit_bulk)});
  variants.push_back({.op = "copy_async",
                      .name = "fallback",
                      .priority = 0,
                      .options = {"mbar"},
                      .plan = plan_at_once,
                      .clips_tensors = true});
}

}  // namespace ws::tile
