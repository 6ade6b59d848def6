#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "emulator/lanes.h"
#include "emulator/type.h"

namespace ws::emulator {

class Warp;
struct Accessor;

/// Memory as one asynchronous operation sees it. Every access is checked, and charged to the
/// instruction that issued the operation. Ranges may have any length and alignment.
class AsyncAccess {
 public:
  explicit AsyncAccess(Accessor& accessor) : accessor_(&accessor) {}

  /// Addresses in `Space::cluster` reach any block of the cluster: see `cluster_address`.
  std::span<const std::byte> read(Space space, std::uint64_t address, std::size_t size);
  void write(Space space, std::uint64_t address, std::span<const std::byte> bytes);
  /// An atomic read-modify-write: the caller changes the bytes in place.
  std::span<std::byte> update(Space space, std::uint64_t address, std::size_t size);

 private:
  Accessor* accessor_;
};

/// The part of an instruction that happens later, at a time that the seed chooses.
using AsyncWork = std::function<void(AsyncAccess&)>;

/// A shared address holds its block's rank in the cluster above this many bits, as on hardware.
inline constexpr int kSharedOffsetBits = 24;

constexpr std::uint32_t cluster_address(std::uint32_t rank, std::uint64_t address) {
  return (rank << kSharedOffsetBits) | (address & ((1U << kSharedOffsetBits) - 1));
}

/// Queues this warp's quarter of a `wgmma.mma_async`. A warp's operations run in order, so `work`
/// reads and writes the accumulators when it runs; it must have copied any other register value.
/// `accumulators` and `inputs` (the A fragment) are in flight until a `wgmma.wait_group`.
void issue_wgmma(Warp& warp, std::span<const Slot> accumulators, std::span<const Slot> inputs,
                 AsyncWork work);

}  // namespace ws::emulator
