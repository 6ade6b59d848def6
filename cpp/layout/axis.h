// The named axes on which a layout places elements.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ws::layout {

// clang-format off
enum class Axis : uint8_t {
  m, TLane, TCol,                                  // Memory: linear storage, and tensor memory.
  laneid, wid_in_wg, tid_in_wg, warpid, wgid, tx,  // Threads of a CTA.
  cbx, cby, cbz, bx, by, bz,                       // CTAs of a cluster, and of the grid.
};
// clang-format on

constexpr bool is_memory(Axis axis) { return axis <= Axis::TCol; }
constexpr bool is_thread(Axis axis) { return !is_memory(axis); }
constexpr bool is_within_cta(Axis axis) { return axis >= Axis::laneid && axis <= Axis::tx; }

std::string to_text(Axis axis);
// Throws CompileError for an unknown name.
Axis parse_axis(std::string_view name);

enum class Scope : uint8_t { thread, warp, warpgroup, cta, cluster, kernel };
std::string to_text(Scope scope);

// A thread axis counts the `inner` groups of one `outer` group.
struct ScopePair {
  Scope inner;
  Scope outer;
  bool operator==(const ScopePair&) const = default;
};
ScopePair scopes_of(Axis thread_axis);

// How many threads one step along an axis within the CTA passes: 1, 32 or 128.
int threads_per_step(Axis axis);

// The ends of the chain that the thread axes among `axes` form, if there are any. Throws
// CompileError if they leave a gap or overlap.
std::optional<ScopePair> chain_of(const std::vector<Axis>& axes);
// The axis within the CTA that counts these scopes.
Axis axis_counting(ScopePair scopes);

}  // namespace ws::layout
