#include "tile/copy_async/bulk.h"

#include "support/error.h"

namespace ws::tile {

std::optional<Refusal> check_single_issuer(const Site& site) {
  if (site.threads != 1) return decline("is issued by one thread; this scope has {}", site.threads);
  if (!site.has("sm_90")) return decline("needs sm_90 or later");
  return std::nullopt;
}

Expr barrier_of(const Call& call) {
  Expr barrier = call.option("mbar").value();
  if (barrier.dtype().is_pointer() || barrier.dtype() == dtypes::u32) return barrier;
  throw CompileError(
      format("mbar= takes a barrier's address, but {} is {}", barrier, barrier->type))
      .help("pass barrier.ptr_to([stage])");
}

int64_t take_run(Copy& copy) {
  sort_by_memory(copy);
  int64_t run = 1;
  while (!copy.src_iters.empty() && is_int(copy.src_iters.back().stride, run) &&
         is_int(copy.dst_iters.back().stride, run)) {
    run *= extent_of(copy.src_iters.back());
    copy.src_iters.pop_back();
    copy.dst_iters.pop_back();
  }
  return run;
}

std::optional<Refusal> check_bulk_alignment(const Copy& copy, int64_t run, const Site& site) {
  Iters adjacent{layout::make_iter(run, 1)};
  int64_t aligned = std::min(aligned_run(copy.dst, adjacent, copy.dst_iters, site),
                             aligned_run(copy.src, adjacent, copy.src_iters, site));
  if (aligned * copy.src.bits() >= 128) return std::nullopt;
  return decline("needs aligned runs of 16 bytes; these have {}", aligned * copy.src.bits() / 8);
}

Expr unswizzled_pointer(Tile tile, const Expr& distance) {
  tile.grouped.layout.swizzle.reset();
  return tile.pointer(distance);
}

}  // namespace ws::tile
