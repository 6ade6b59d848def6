#include "layout/axis.h"

#include <algorithm>

#include "support/error.h"

namespace ws::layout {
namespace {

constexpr std::string_view kAxisNames[] = {"m",         "TLane",  "TCol", "laneid", "wid_in_wg",
                                           "tid_in_wg", "warpid", "wgid", "tx",     "cbx",
                                           "cby",       "cbz",    "bx",   "by",     "bz"};

}  // namespace

std::string to_text(Axis axis) { return std::string(kAxisNames[int(axis)]); }

Axis parse_axis(std::string_view name) {
  const auto* found = std::find(std::begin(kAxisNames), std::end(kAxisNames), name);
  if (found != std::end(kAxisNames)) return Axis(found - std::begin(kAxisNames));
  throw CompileError(format("there is no axis named '{}'", name))
      .help(format("the axes are {}", join(kAxisNames, ", ", [](auto text) { return text; })));
}

std::string to_text(Scope scope) {
  constexpr const char* names[] = {"thread", "warp", "warpgroup", "cta", "cluster", "kernel"};
  return names[int(scope)];
}

ScopePair scopes_of(Axis thread_axis) {
  WS_CHECK(is_thread(thread_axis));
  switch (thread_axis) {
    case Axis::laneid:
      return {Scope::thread, Scope::warp};
    case Axis::wid_in_wg:
      return {Scope::warp, Scope::warpgroup};
    case Axis::tid_in_wg:
      return {Scope::thread, Scope::warpgroup};
    case Axis::warpid:
      return {Scope::warp, Scope::cta};
    case Axis::wgid:
      return {Scope::warpgroup, Scope::cta};
    case Axis::tx:
      return {Scope::thread, Scope::cta};
    default:
      return {Scope::cta, thread_axis <= Axis::cbz ? Scope::cluster : Scope::kernel};
  }
}

int threads_per_step(Axis axis) {
  WS_CHECK(is_within_cta(axis));
  Scope unit = scopes_of(axis).inner;
  return unit == Scope::thread ? 1 : unit == Scope::warp ? 32 : 128;
}

std::optional<ScopePair> chain_of(const std::vector<Axis>& axes) {
  std::vector<Axis> links = axes;
  std::erase_if(links, is_memory);
  if (links.empty()) return std::nullopt;
  std::stable_sort(links.begin(), links.end(),
                   [](Axis a, Axis b) { return scopes_of(a).inner < scopes_of(b).inner; });
  for (size_t i = 1; i < links.size(); ++i) {
    ScopePair below = scopes_of(links[i - 1]);
    ScopePair above = scopes_of(links[i]);
    if (below == above || below.outer == above.inner) continue;
    throw CompileError(format("the thread axes {} and {} {}", links[i - 1], links[i],
                              below.outer < above.inner ? "leave a gap" : "overlap"))
        .note(format("{} counts {}s in a {}, and {} counts {}s in a {}", links[i - 1], below.inner,
                     below.outer, links[i], above.inner, above.outer))
        .help("use axes that form one chain, such as laneid, wid_in_wg and wgid");
  }
  return ScopePair{scopes_of(links.front()).inner, scopes_of(links.back()).outer};
}

Axis axis_counting(ScopePair scopes) {
  auto axis = Axis::laneid;
  while (scopes_of(axis) != scopes) axis = Axis(int(axis) + 1);
  return axis;
}

}  // namespace ws::layout
