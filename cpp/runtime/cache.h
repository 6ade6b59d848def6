#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/binary.h"

namespace ws::runtime {

// Binaries on disk, shared between processes without locks.
//
// An entry holds its whole key, so two keys with one hash cost a miss, never a wrong kernel. It
// ends with a checksum and is renamed into place. Any failure to read is a miss, and any failure
// to write leaves the cache as it was.
class DiskCache {
 public:
  // Past `capacity` bytes, the entries unused for longest go. Caches of different `builds` of
  // Warpsmith may share a directory, and do not see each other's entries.
  DiskCache(std::string directory, uint64_t capacity, std::string build);

  [[nodiscard]] std::optional<Binary> load(const std::string& key) const;
  void store(const std::string& key, const Binary& binary) const;

 private:
  std::string directory_;
  uint64_t capacity_;
  std::string build_;
};

}  // namespace ws::runtime
