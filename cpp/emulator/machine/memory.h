// Every access to memory goes through here: it is resolved, bounds-checked and shown to the
// checker.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "emulator/check/shadow.h"
#include "emulator/machine/state.h"

namespace ws::emulator {

// Bytes that exist.
struct Location {
  std::byte* data = nullptr;
  // Generic.
  uint64_t address = 0;
  // Null where no race is possible.
  Shadow* shadow = nullptr;
  // Within the shadow. For shared and local memory, within the block's or the thread's.
  uint64_t offset = 0;
  // Whose shared memory it is, if it is.
  Block* owner = nullptr;
  // Null for global memory, which takes no doubtful value.
  MemoryDoubts* doubts = nullptr;
};

inline Location shared_location(Block& owner, uint32_t offset) {
  return {owner.shared.data() + offset,
          area_base(Area::shared) + cluster_address(owner.rank, offset),
          &owner.shadow,
          offset,
          &owner,
          &owner.doubts};
}

inline Location global_location(GlobalMemory& global, GlobalMemory::Window& window,
                                const Region& region, uint64_t address, bool writes,
                                bool is_strong) {
  using Use = Tracking::Use;
  Use use = !writes ? Use::read : is_strong ? Use::tracked : Use::written_once;
  return {region.data + (address - region.address), address, global.admit(window, use),
          address - window.start};
}

// Of a `.param` or `.const` address. Others are left as they are.
inline uint64_t generic_form(Space space, uint64_t address) {
  if (space == Space::param) return widen(Area::parameters, address);
  return space == Space::constant ? widen(Area::constants, address) : address;
}

// The lanes whose accesses have been checked together, and where their bytes are.
struct Together {
  LaneMask lanes = 0;
  std::byte* data = nullptr;
  // What the lanes know `data` as.
  uint64_t address = 0;

  std::byte* at(uint64_t lane_address) const { return data + (lane_address - address); }
};

// Makes accesses on behalf of a warp's lanes or of one of its asynchronous operations.
class Accessor final : ConflictListener {
 public:
  // For the warp's current instruction. `flags` are `Access::Flag`s other than reads and writes.
  explicit Accessor(WarpState& state, unsigned flags = 0);

  // Makes the next accesses those of one lane of the warp.
  void act_as(int lane);

  // Throws a `Fault` if the bytes do not exist, or may not be used so.
  Location locate(Space space, uint64_t address, uint64_t size, uint64_t alignment, bool writes);
  // False if the bytes are in shared, local or global memory, but not within one buffer.
  bool exists(Space space, uint64_t address, uint64_t size) const;

  // These check an access; the caller moves the bytes afterwards.

  // Gives the doubts of the bytes, which last until the next access.
  ByteDoubts read(const Location& location, uint64_t size);
  // For bytes that are needed as they are: any doubt is reported, with `deed`.
  void read_surely(const Location& location, uint64_t size, const char* deed);
  void write(const Location& location, uint64_t size, ByteDoubts doubts = {},
             bool same_value = false);
  // An atomic read and write. Gives the old doubts, and `set_doubts` takes the new.
  ByteDoubts update(const Location& location, uint64_t size);
  void set_doubts(const Location& location, uint64_t size, ByteDoubts doubts);

  // Locates and checks aligned accesses of `size` bytes by the first few of `lanes`, and mostly by
  // all. It stops short of anything that is doubtful or might be reported, and leaves that to be
  // done lane by lane. No byte that is written may be doubtful.
  Together access_together(Space space, const LaneAddresses& addresses, LaneMask lanes,
                           uint64_t size, bool writes);

  // A store by one lane, at an address that is a multiple of the size.
  Location store(int lane, Space space, uint64_t address, std::span<const std::byte> bytes,
                 ByteDoubts doubts = {});

  WarpState& state;
  Observer observer;
  // The lane to blame.
  int lane = -1;
  // Whether the lane's value differs only by rounding from the one that it replaces. May be empty.
  std::function<bool(const std::byte* old)> differs_by_rounding;

 private:
  void touch(const Location& location, uint64_t size, unsigned use, bool same_value = false);
  void check_peer(const Location& location);
  void check_prerequisite_grids(const Location& location, uint64_t size);
  void add_stored_doubts(const Location& location, uint64_t size);
  void add_scratch_doubts(const Location& location, uint64_t size);
  void add_discarded_doubts(const Location& location, uint64_t size);

  // See warp_access.cpp.
  std::optional<Location> find_buffer(Space space, uint64_t address, uint64_t size,
                                      bool writes) const;
  bool is_ordinary(const Location& buffer) const;

  // See conflicts.cpp.
  bool hear(const Conflict& conflict) override;
  bool hear_of_two_writes(const Conflict& conflict);
  void doubt_loaded_bytes(const Conflict& conflict);
  void doubt_bytes_of_late_writes();
  void defer(const Conflict& conflict);
  void report(const Conflict& conflict, bool is_allowance = false);
  uint64_t address_of(const Conflict& conflict) const;

  // The access being checked.
  const Location* location_ = nullptr;
  uint64_t size_ = 0;
  bool same_value_ = false;
  // Whether a race makes the bytes that are read doubtful, instead of being reported.
  bool follows_values_ = false;
  std::vector<Doubt> doubts_;
  const Block* started_peer_ = nullptr;
};

Location locate_local(WarpState& state, int lane, uint64_t offset, uint64_t size);

// For a thread's load from the cluster's shared or tensor memory: whether `known` shows no use.
bool may_be_in_flight(const Cluster& cluster, const Access& load, const VectorClocks& known);

// Whether `known` shows that a block has started.
bool has_started(const Block& block, const VectorClocks& known);

// Records a fault of one lane's access, so that the run goes on without that access. Throws it
// again if the run must end.
void survive(WarpState& state, const Fault& fault);

// The semantics and scope of a load, store or atomic.
struct Strength {
  bool strong = false;
  bool is_volatile = false;
  bool acquires = false;
  bool releases = false;
  MemoryScope scope = MemoryScope::device;

  unsigned flags() const {
    if (!strong) return 0;
    return Access::strong | (scope == MemoryScope::block ? Access::block_scope : 0) |
           (scope == MemoryScope::cluster ? Access::cluster_scope : 0);
  }
};

// What a strong access does to happens-before, once it has been made.
void after_strong_read(WarpState& state, int lane, const Location& location, Strength strength);
// A read-modify-write `continues` the release sequence that a plain strong store would end.
void after_strong_write(WarpState& state, int lane, const Location& location, Strength strength,
                        bool continues);
// The warp read this in the hope that another thread had changed it.
void note_poll(WarpState& state, const Location& location);
// Something was written with a new value.
void note_change(Machine& machine, const Location& location, bool strong);

}  // namespace ws::emulator
