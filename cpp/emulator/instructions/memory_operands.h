// Modifiers and operands that many memory instructions share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "emulator/decode/decoder.h"
#include "emulator/machine/memory.h"

namespace ws::emulator {

// Takes `.cta`, `.cluster`, `.gpu` or `.sys`.
std::optional<MemoryScope> take_scope(Decoder& in);
// Takes the semantics and scope. With neither, the access is weak.
Strength take_strength(Decoder& in);

// Takes eviction priorities and prefetch sizes. True if a cache policy operand may follow.
bool take_cache_hints(Decoder& in);
void skip_cache_policy(Decoder& in, bool allowed);

// Takes `.multicast::cluster`. True if a 16-bit mask of blocks is among the operands.
bool accept_multicast(Decoder& in);

// For an access of `size` bytes by `lanes`.
LaneAddresses addresses_of(Warp& warp, const Address& address, LaneMask lanes, uint64_t size);

// The registers of a scalar or vector, and how they lie in memory.
class Payload {
 public:
  static constexpr size_t kMaxBytes = 32;
  using Bytes = std::array<std::byte, kMaxBytes>;

  // Takes `.vN` and the type.
  explicit Payload(Decoder& in);
  void take_destinations(Decoder& in);
  // They are data: see `Decoder::carry`.
  void take_sources(Decoder& in);

  Type type() const { return type_; }
  size_t size() const { return size_; }
  std::span<const Slot> slots() const { return slots_; }

  // One lane's registers, in the first `size()` bytes.
  Bytes gather(Warp& warp, int lane) const;
  void scatter(Warp& warp, int lane, const std::byte* bytes) const;
  // The same for several lanes, to and from their addresses. `store` says whether a byte changed.
  void load(Warp& warp, const Together& memory, const LaneAddresses& addresses) const;
  bool store(Warp& warp, const Together& memory, const LaneAddresses& addresses) const;
  // Gives every lane the same bytes.
  void broadcast(Warp& warp, const std::byte* bytes) const;
  // Likewise for the doubts of those bytes. There are none if all are sure.
  std::vector<Doubt> gather_doubts(Warp& warp, int lane) const;
  void scatter_doubts(Warp& warp, int lane, ByteDoubts doubts) const;

 private:
  void set_slots(const std::vector<Slot>& slots);

  size_t count_ = 1;
  Type type_;
  size_t size_;
  size_t slot_bytes_;
  // The sign bit of a signed type, which a load extends.
  uint64_t sign_ = 0;
  std::vector<Slot> slots_;
};

}  // namespace ws::emulator
