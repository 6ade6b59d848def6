// Which bits of registers and memory hold values that a GPU may not give the same way twice.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "emulator/lanes.h"
#include "emulator/recycling.h"

namespace ws::emulator {

// Names the reason for a doubt: see machine/doubt_sources.h. Storage that nothing has written has
// 0, and gets a reason when it is read.
using DoubtSource = uint32_t;

// The doubtful bits of a value, or of a byte.
struct Doubt {
  uint64_t bits = 0;
  DoubtSource source = 0;

  explicit operator bool() const { return bits != 0; }

  // Keeps the first source.
  Doubt& operator|=(const Doubt& other) {
    if (bits == 0) source = other.source;
    bits |= other.bits;
    return *this;
  }
  Doubt operator&(uint64_t mask) const { return {bits & mask, source}; }
  Doubt operator<<(int count) const { return {bits << count, source}; }
  Doubt operator>>(int count) const { return {bits >> count, source}; }
  // The doubt of a result that depends on all of this value.
  Doubt spread(uint64_t over = ~uint64_t{0}) const { return {bits == 0 ? 0 : over, source}; }
};

// A doubt for each byte of some data, or nothing if all of them are sure.
using ByteDoubts = std::span<const Doubt>;

// The doubt of a little-endian value of at most eight bytes.
inline Doubt doubt_of_bytes(ByteDoubts bytes) {
  Doubt doubt;
  for (size_t i = 0; i < bytes.size(); ++i) doubt |= bytes[i] << int(8 * i);
  return doubt;
}

inline void split_into_bytes(const Doubt& doubt, std::span<Doubt> bytes) {
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = doubt >> int(8 * i) & 0xff;
}

// The first that is doubtful, if any.
inline Doubt any_doubt(std::span<const Doubt> doubts) {
  auto found = std::find_if(doubts.begin(), doubts.end(), [](auto& d) { return d.bits; });
  return found == doubts.end() ? Doubt{} : *found;
}

// The doubts of a warp's registers.
class RegisterDoubts {
 public:
  // `unwritten` gives the doubtful lanes of each slot.
  explicit RegisterDoubts(std::span<const LaneMask> unwritten)
      : lanes_(unwritten.begin(), unwritten.end()) {}

  LaneMask lanes(Slot slot) const { return lanes_[slot]; }

  Doubt at(Slot slot, int lane) const {
    if (!has_lane(lanes_[slot], lane)) return {};
    return slot < details_.size() && details_[slot] ? (*details_[slot])[lane] : kUnwritten;
  }

  void set(Slot slot, int lane, const Doubt& doubt) {
    if (!doubt) return clear(slot, lane_bit(lane));
    details_.resize(lanes_.size());
    if (!details_[slot]) (details_[slot] = std::make_unique<LaneDoubts>())->fill(kUnwritten);
    (*details_[slot])[lane] = doubt;
    lanes_[slot] |= lane_bit(lane);
  }

  void clear(Slot slot, LaneMask lanes) { lanes_[slot] &= ~lanes; }

 private:
  using LaneDoubts = std::array<Doubt, kWarpSize>;
  static constexpr Doubt kUnwritten{~uint64_t{0}, 0};

  RecycledVector<LaneMask> lanes_;
  std::vector<std::unique_ptr<LaneDoubts>> details_;
};

// The doubts of shared, local or tensor memory. New bytes are unwritten.
class MemoryDoubts {
 public:
  void resize(size_t size) {
    bits_.resize(size, 0xff);
    if (!sources_.empty()) sources_.resize(size);
  }

  bool any(size_t offset, size_t size) const {
    const uint8_t* at = bits_.data() + offset;
    uint64_t found = 0;
    for (; size >= sizeof found; size -= sizeof found, at += sizeof found) {
      uint64_t word = 0;
      std::memcpy(&word, at, sizeof word);
      found |= word;
    }
    for (; size != 0; --size) found |= *at++;
    return found != 0;
  }

  Doubt at(size_t offset) const { return {bits_[offset], sources_.empty() ? 0 : sources_[offset]}; }

  void set(size_t offset, size_t size, ByteDoubts doubts = {}) {
    if (doubts.empty()) {
      std::fill_n(bits_.data() + offset, size, 0);
      return;
    }
    sources_.resize(bits_.size());
    for (size_t i = 0; i < size; ++i) {
      bits_[offset + i] = doubts[i].bits;
      sources_[offset + i] = doubts[i].source;
    }
  }

  void forget(size_t offset, size_t size) {
    std::fill_n(bits_.data() + offset, size, 0xff);
    if (!sources_.empty()) std::fill_n(sources_.data() + offset, size, 0);
  }

 private:
  std::vector<uint8_t> bits_;
  // Empty until a doubtful value is stored.
  std::vector<DoubtSource> sources_;
};

}  // namespace ws::emulator
