#include "emulator/instructions/memory_operands.h"

#include <algorithm>
#include <cstring>

#include "emulator/wide_vectors.h"

namespace ws::emulator {
namespace {

// Calls `visit` with an unsigned integer of that size.
template <class Visit>
void with_word_of(size_t bytes, const Visit& visit) {
  if (bytes == 4) return visit(uint32_t{});
  if (bytes == 8) return visit(uint64_t{});
  return bytes == 2 ? visit(uint16_t{}) : visit(uint8_t{});
}

// Calls `visit` with the count as a constant, and says whether it was one that is common.
template <class Visit>
bool with_count(size_t count, const Visit& visit) {
  if (count == 1) visit(std::integral_constant<int, 1>{});
  if (count == 2) visit(std::integral_constant<int, 2>{});
  if (count == 4) visit(std::integral_constant<int, 4>{});
  return count == 1 || count == 2 || count == 4;
}

template <class Word>
uint64_t extended(const std::byte* bytes, uint64_t sign) {
  Word word;
  std::memcpy(&word, bytes, sizeof word);
  return (word ^ sign) - sign;
}

// These two are for a dense access, with `Count` words for each lane.

template <class Word, int Count>
void load_dense(Warp& warp, const Slot* slots, const std::byte* from, uint64_t sign) {
  vectorized([=, &warp] {
    std::array<Word, kWarpSize * Count> words;
    std::memcpy(words.data(), from, sizeof words);
    for (int i = 0; i < Count; ++i) {
      Lanes& values = warp[slots[i]];
      for (int lane = 0; lane < kWarpSize; ++lane)
        values[lane] = (words[lane * Count + i] ^ sign) - sign;
    }
  });
}

template <class Word, int Count>
bool store_dense(Warp& warp, const Slot* slots, std::byte* to) {
  std::array<Word, kWarpSize * Count> words;
  std::array<const Lanes*, Count> values;
  for (int i = 0; i < Count; ++i) values[i] = &warp[slots[i]];
  vectorized([&words, values] {
    WS_INDEPENDENT_LANES
    for (int lane = 0; lane < kWarpSize; ++lane) {
#pragma GCC unroll 4
      for (int i = 0; i < Count; ++i) words[lane * Count + i] = (*values[i])[lane];
    }
  });
  if (std::memcmp(to, words.data(), sizeof words) == 0) return false;
  std::memcpy(to, words.data(), sizeof words);
  return true;
}

}  // namespace

std::optional<MemoryScope> take_scope(Decoder& in) {
  if (in.accept("cta")) return MemoryScope::block;
  if (in.accept("cluster")) return MemoryScope::cluster;
  if (in.accept_any({"gpu", "sys"})) return MemoryScope::device;
  return std::nullopt;
}

Strength take_strength(Decoder& in) {
  in.accept("mmio");
  std::string_view semantics =
      in.accept_any({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel"})
          .value_or("weak");
  return {.strong = semantics != "weak",
          .is_volatile = semantics == "volatile",
          .acquires = semantics == "acquire" || semantics == "acq_rel",
          .releases = semantics == "release" || semantics == "acq_rel",
          .scope = take_scope(in).value_or(MemoryScope::device)};
}

bool take_cache_hints(Decoder& in) {
  bool has_policy = in.accept("L2::cache_hint");
  while (in.accept_prefix("L1::") || in.accept_prefix("L2::")) {
  }
  return has_policy;
}

void skip_cache_policy(Decoder& in, bool allowed) {
  if (allowed && in.operands_left() != 0) in.source(Type::b64);
}

bool accept_multicast(Decoder& in) {
  return in.accept_any({"multicast::cluster", "multicast::cluster::16b"}).has_value();
}

LaneAddresses addresses_of(Warp& warp, const Address& address, LaneMask lanes, uint64_t size) {
  using Pattern = LaneAddresses::Pattern;
  LaneAddresses addresses;
  vectorized([&, &base = warp[address.base], offset = address.offset, mask = address.mask, size] {
    using Four = uint64_t __attribute__((vector_size(32)));
    uint64_t first = (base[0] + offset) & mask;
    Four dense = first + Four{0, size, 2 * size, 3 * size}, off_uniform{}, off_dense{};
    for (int lane = 0; lane < kWarpSize; lane += 4, dense += 4 * size) {
      Four at;
      std::memcpy(&at, &base[lane], sizeof at);
      at = (at + offset) & mask;
      std::memcpy(&addresses.at[lane], &at, sizeof at);
      off_uniform |= at ^ first;
      off_dense |= at ^ dense;
    }
    auto is_zero = [](const Four& bits) { return (bits[0] | bits[1] | bits[2] | bits[3]) == 0; };
    addresses.pattern = is_zero(off_uniform)                       ? Pattern::uniform
                        : is_zero(off_dense) && lanes == kAllLanes ? Pattern::dense
                                                                   : Pattern::scattered;
  });
  return addresses;
}

Payload::Payload(Decoder& in) : type_(in.type()) {
  if (auto vector = in.accept_any({"v2", "v4", "v8"})) count_ = vector->back() - '0';
  size_t element_bytes = bits_of(type_) / 8;
  size_ = count_ * element_bytes;
  if (size_ == 0 || size_ > kMaxBytes) in.fail("an access takes 1 to 32 bytes");
  slot_bytes_ = std::min(element_bytes, sizeof(uint64_t));
  if (is_signed(type_) && !is_float(type_)) sign_ = uint64_t{1} << (bits_of(type_) - 1);
}

void Payload::take_destinations(Decoder& in) { set_slots(in.destinations(count_, type_)); }

void Payload::take_sources(Decoder& in) {
  set_slots(in.sources(type_, count_));
  in.carry(slots_);
}

void Payload::set_slots(const std::vector<Slot>& slots) {
  slots_.clear();
  for (Slot slot : slots) {
    slots_.push_back(slot);
    if (type_ == Type::b128) slots_.push_back(slot + 1);
  }
}

Payload::Bytes Payload::gather(Warp& warp, int lane) const {
  Bytes bytes{};
  std::byte* at = bytes.data();
  for (Slot slot : slots_) {
    with_word_of(slot_bytes_, [&](auto word) { std::memcpy(at, &warp[slot][lane], sizeof word); });
    at += slot_bytes_;
  }
  return bytes;
}

void Payload::scatter(Warp& warp, int lane, const std::byte* bytes) const {
  for (Slot slot : slots_) {
    with_word_of(slot_bytes_,
                 [&](auto word) { warp[slot][lane] = extended<decltype(word)>(bytes, sign_); });
    bytes += slot_bytes_;
  }
}

void Payload::broadcast(Warp& warp, const std::byte* bytes) const {
  with_word_of(slot_bytes_, [&](auto word) {
    for (Slot slot : slots_) {
      vectorized([&values = warp[slot], value = extended<decltype(word)>(bytes, sign_)] {
        values.fill(value);
      });
      bytes += sizeof word;
    }
  });
}

void Payload::load(Warp& warp, const Together& memory, const LaneAddresses& addresses) const {
  using Pattern = LaneAddresses::Pattern;
  Pattern pattern = memory.lanes == kAllLanes ? addresses.pattern : Pattern::scattered;
  if (pattern == Pattern::uniform) return broadcast(warp, memory.data);
  with_word_of(slot_bytes_, [&](auto word) {
    using Word = decltype(word);
    auto dense = [&](auto count) {
      load_dense<Word, count>(warp, slots_.data(), memory.data, sign_);
    };
    if (pattern == Pattern::dense && with_count(slots_.size(), dense)) return;
    Together from = memory;
    for (Slot slot : slots_) {
      for_lanes(from.lanes, [&, &values = warp[slot], sign = sign_](int lane) {
        values[lane] = extended<Word>(from.at(addresses[lane]), sign);
      });
      from.address -= sizeof word;
    }
  });
}

bool Payload::store(Warp& warp, const Together& memory, const LaneAddresses& addresses) const {
  bool is_dense = memory.lanes == kAllLanes && addresses.pattern == LaneAddresses::Pattern::dense;
  bool changes = false;
  with_word_of(slot_bytes_, [&](auto old) {
    auto dense = [&](auto count) {
      changes = store_dense<decltype(old), count>(warp, slots_.data(), memory.data);
    };
    if (is_dense && with_count(slots_.size(), dense)) return;
    Together to = memory;
    uint64_t changed_bits = 0;
    for (Slot slot : slots_) {
      const Lanes& values = warp[slot];
      for_lanes(to.lanes, [&](int lane) {
        auto word = decltype(old)(values[lane]);
        std::byte* at = to.at(addresses[lane]);
        std::memcpy(&old, at, sizeof old);
        std::memcpy(at, &word, sizeof word);
        changed_bits |= old ^ word;
      });
      to.address -= sizeof old;
    }
    changes = changed_bits != 0;
  });
  return changes;
}

std::vector<Doubt> Payload::gather_doubts(Warp& warp, int lane) const {
  if (!has_lane(warp.doubtful_lanes(slots_), lane)) return {};
  std::vector<Doubt> doubts(size_);
  for (size_t i = 0; i < slots_.size(); ++i) {
    split_into_bytes(warp.doubt(slots_[i], lane),
                     std::span(doubts).subspan(i * slot_bytes_, slot_bytes_));
  }
  return doubts;
}

void Payload::scatter_doubts(Warp& warp, int lane, ByteDoubts doubts) const {
  if (doubts.empty()) return warp.clear_doubts(slots_, lane_bit(lane));
  for (size_t i = 0; i < slots_.size(); ++i) {
    Doubt doubt = doubt_of_bytes(doubts.subspan(i * slot_bytes_, slot_bytes_));
    doubt.bits = (doubt.bits ^ sign_) - sign_;
    warp.set_doubt(slots_[i], lane, doubt);
  }
}

}  // namespace ws::emulator
