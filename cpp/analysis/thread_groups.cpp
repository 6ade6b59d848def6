#include "analysis/thread_groups.h"

#include <array>
#include <bit>

namespace ws::analysis {
namespace {

using ir::Level;

constexpr size_t kWarps = 32;
constexpr size_t kCta = 40;

}  // namespace

int64_t threads_in(Level level, int64_t cta_threads) {
  if (level <= Level::cta) return cta_threads;
  return level == Level::warpgroup ? kWarpgroupSize : level == Level::warp ? kWarpSize : 1;
}

std::pair<size_t, size_t> bounds_of_group(size_t group) {
  if (group < kWarps) return {kWarpSize * group, kWarpSize};
  if (group < kCta) return {kWarpgroupSize * (group - kWarps), kWarpgroupSize};
  return {0, kMaxThreadsPerBlock};
}

Groups groups_at(Level level) {
  if (level == Level::thread) return {};
  if (level == Level::warp) return {(uint64_t{1} << kWarps) - 1};
  return {level == Level::warpgroup ? uint64_t{0xFF} << kWarps : uint64_t{1} << kCta};
}

Groups groups_with(const Threads& threads) {
  // Analyses ask this of every statement, so it takes the set's words and not its bits.
  static_assert(std::endian::native == std::endian::little);
  auto warps = std::bit_cast<std::array<uint32_t, kWarps>>(threads);
  uint64_t groups = 0;
  for (size_t warp = 0; warp < kWarps; ++warp) {
    if (warps[warp] == 0) continue;
    for (size_t group : {warp, kWarps + warp / 4, kCta}) groups |= uint64_t{1} << group;
  }
  return groups;
}

}  // namespace ws::analysis
