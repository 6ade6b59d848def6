#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "emulator/decode/program.h"
#include "emulator/launch.h"

namespace ws::emulator {

/// Which bytes of a block's shared memory exist in one launch, and what they are called.
class SharedLayout {
 public:
  SharedLayout(const Program& program, const Launch& launch);

  /// One past the highest address.
  [[nodiscard]] std::uint32_t end() const { return end_; }
  /// What a GPU would allocate.
  [[nodiscard]] std::uint64_t used_bytes() const { return used_bytes_; }

  /// Whether one variable holds all of these bytes.
  [[nodiscard]] bool holds(std::uint32_t offset, std::uint64_t size) const {
    return offset < end_ && offset + size <= limits_[offset / kChunkBytes];
  }

  /// The buffer that holds a byte or, failing that, lies nearest to it. Null if there is none.
  [[nodiscard]] const Extent* nearest(std::int64_t offset) const;

 private:
  static constexpr std::uint32_t kChunkBytes = 16;

  std::uint32_t end_;
  std::uint64_t used_bytes_ = 0;
  /// For each chunk, where its variable ends; 0 between variables.
  std::vector<std::uint32_t> limits_;
  /// The most specific names first.
  std::vector<Extent> names_;
};

}  // namespace ws::emulator
