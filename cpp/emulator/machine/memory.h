// Every access to memory goes through here: it is resolved, bounds-checked and shown to the
// checker.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "emulator/check/shadow.h"
#include "emulator/machine/state.h"

namespace ws::emulator {

/// Bytes that exist.
struct Location {
  std::byte* data = nullptr;
  /// Generic.
  std::uint64_t address = 0;
  /// Null where no race is possible.
  Shadow* shadow = nullptr;
  /// Within the shadow. For shared memory, within the block.
  std::uint64_t offset = 0;
  /// Whose shared memory it is, if it is.
  Block* owner = nullptr;
};

/// Makes accesses on behalf of a warp's lanes or of one of its asynchronous operations.
struct Accessor {
  /// For the warp's current instruction. `flags` are `Access::Flag`s other than reads and writes.
  explicit Accessor(WarpState& state, unsigned flags = 0);

  /// Makes the next accesses those of one lane of the warp.
  void act_as(int lane);

  /// Throws a `Fault` if the bytes do not exist, or may not be used so.
  Location locate(Space space, std::uint64_t address, std::uint64_t size, std::uint64_t alignment,
                  bool writes);
  /// Looks for races. `use` is `Access::reads`, `Access::writes` or both.
  void touch(const Location& location, std::uint64_t size, unsigned use, bool same_value = false);

  /// These are for one lane, at an address that is a multiple of the size.
  Location load(int lane, Space space, std::uint64_t address, std::uint64_t size);
  Location store(int lane, Space space, std::uint64_t address, std::span<const std::byte> bytes);

  WarpState& state;
  Observer observer;
  /// The lane to blame.
  int lane = -1;
};

std::byte* local_bytes(WarpState& state, int lane, std::uint64_t offset, std::uint64_t size);

/// The semantics and scope of a load, store or atomic.
struct Strength {
  bool strong = false;
  bool acquires = false;
  bool releases = false;
  Reach reach = Reach::device;

  [[nodiscard]] unsigned flags() const {
    if (!strong) return 0;
    return Access::strong | (reach == Reach::cluster ? Access::cluster_scope : 0);
  }
};

/// What a strong access does to happens-before, once it has been made.
void after_strong_read(WarpState& state, int lane, const Location& location, Strength strength);
/// A read-modify-write `continues` the release sequence that a plain strong store would end.
void after_strong_write(WarpState& state, int lane, const Location& location, Strength strength,
                        bool continues);
/// The warp read this in the hope that another thread had changed it.
void note_poll(WarpState& state, const Location& location);
/// Something was written with a new value.
void note_change(Machine& machine, const Location& location, bool strong);

}  // namespace ws::emulator
