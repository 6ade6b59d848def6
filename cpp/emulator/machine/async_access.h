#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "emulator/addresses.h"
#include "emulator/check/doubts.h"
#include "emulator/type.h"

namespace ws::emulator {

class Accessor;

// Memory as one asynchronous operation sees it. Every access is checked, and charged to the
// instruction that issued the operation. Ranges may have any length and alignment.
class AsyncAccess {
 public:
  explicit AsyncAccess(Accessor& accessor) : accessor_(&accessor) {}

  struct Data {
    std::span<const std::byte> bytes;
    // They last until the next access.
    ByteDoubts doubts;
  };

  // Charges the next accesses to one lane of the operation.
  void act_as(int lane);

  // Addresses in `Space::cluster` reach any block of the cluster: see `cluster_address`.
  Data read(Space space, uint64_t address, size_t size);
  // For bytes that are on their way to or from global memory: any doubt is reported.
  std::span<const std::byte> read_surely(Space space, uint64_t address, size_t size);
  void write(Space space, uint64_t address, std::span<const std::byte> bytes,
             ByteDoubts doubts = {});
  // An atomic read-modify-write: the caller changes the bytes in place, by an operand that has
  // these doubts.
  std::span<std::byte> update(Space space, uint64_t address, size_t size, ByteDoubts doubts);

 private:
  Accessor* accessor_;
};

// The part of an instruction that happens later, at a time that the seed chooses.
using AsyncWork = std::function<void(AsyncAccess&)>;

}  // namespace ws::emulator
