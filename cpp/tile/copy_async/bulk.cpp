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

Expr unswizzled_pointer(Tile tile, const Expr& distance) {
  tile.grouped.layout.swizzle.reset();
  return tile.pointer(distance);
}

}  // namespace ws::tile
