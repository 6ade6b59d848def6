// Loops over a warp's lanes, compiled for wider vectors than the build may assume.
//
// Such a loop does the same operations on each lane either way, so no result depends on the host.
#pragma once

#if defined(__x86_64__)
#define WS_WIDE_VECTORS [[gnu::target("avx2,fma,bmi,bmi2"), gnu::flatten]]
#else
#define WS_WIDE_VECTORS [[gnu::flatten]]
#endif

// Before a loop in which no lane reads what another writes.
#if defined(__clang__)
#define WS_INDEPENDENT_LANES
#else
#define WS_INDEPENDENT_LANES _Pragma("GCC ivdep")
#endif

namespace ws::emulator {

inline const bool kHasWideVectors = [] {
#if defined(__x86_64__)
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi2");
#else
  return true;
#endif
}();

// Only where `kHasWideVectors` holds. All that `body` calls is inlined, so it should be small.
template <class Body>
WS_WIDE_VECTORS auto on_wide_vectors(const Body& body) {
  // A copy, so that no store can change what it has captured.
  const Body own = body;
  return own();
}

template <class Body>
auto vectorized(const Body& body) {
  return kHasWideVectors ? on_wide_vectors(body) : body();
}

}  // namespace ws::emulator
