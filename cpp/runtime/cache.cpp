#include "runtime/cache.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <utility>
#include <vector>

namespace ws::runtime {
namespace {

namespace fs = std::filesystem;

// Each folder keeps to its share of the capacity, so a store lists a sixteenth of the entries.
constexpr uint64_t kFolderCount = 16;

uint64_t hash_of(std::string_view bytes) { return std::hash<std::string_view>{}(bytes); }

fs::path entry_path(const fs::path& directory, std::string_view key) {
  const uint64_t hash = hash_of(key);
  return directory / std::to_string(hash % kFolderCount) / (std::to_string(hash) + ".kernel");
}

void append_word(std::string& bytes, uint64_t word) {
  bytes.append(reinterpret_cast<const char*>(&word), sizeof word);
}

std::optional<uint64_t> take_word(std::string_view& bytes) {
  uint64_t word = 0;
  if (bytes.size() < sizeof word) return std::nullopt;
  std::memcpy(&word, bytes.data(), sizeof word);
  bytes.remove_prefix(sizeof word);
  return word;
}

// Key, cubin, PTX and log, each after its length; then the hash of all that.
std::string encode(std::string_view key, const Binary& binary) {
  std::string bytes;
  for (const std::string_view field :
       std::initializer_list<std::string_view>{key, binary.cubin, binary.ptx, binary.log}) {
    append_word(bytes, field.size());
    bytes += field;
  }
  append_word(bytes, hash_of(bytes));
  return bytes;
}

std::optional<Binary> decode(std::string_view key, std::string_view bytes) {
  std::string_view rest = bytes;
  std::string stored_key;
  Binary binary;
  for (std::string* field : {&stored_key, &binary.cubin, &binary.ptx, &binary.log}) {
    const std::optional<uint64_t> size = take_word(rest);
    if (!size || *size > rest.size()) return std::nullopt;
    *field = rest.substr(0, *size);
    rest.remove_prefix(*size);
  }
  const uint64_t checksum = hash_of(bytes.substr(0, bytes.size() - rest.size()));
  if (take_word(rest) != checksum || stored_key != key) return std::nullopt;
  return binary;
}

// Also sweeps up, in time, what a killed writer left behind.
void evict_oldest(const fs::path& folder, uint64_t capacity) {
  std::error_code error;
  std::vector<std::pair<fs::file_time_type, fs::path>> files;
  for (fs::directory_iterator file(folder, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    std::error_code vanished;
    const fs::path& path = file->path();
    if (path.extension() == ".kernel") files.emplace_back(file->last_write_time(vanished), path);
  }
  std::sort(files.rbegin(), files.rend());
  uint64_t kept = 0;
  for (const auto& [time, path] : files) {
    const uint64_t size = fs::file_size(path, error);
    if (error) continue;
    kept += size;
    if (kept > capacity) fs::remove(path, error);
  }
}

}  // namespace

DiskCache::DiskCache(std::string directory, uint64_t capacity, std::string build)
    : directory_(std::move(directory)), capacity_(capacity), build_(std::move(build) + '\n') {}

std::optional<Binary> DiskCache::load(const std::string& key) const {
  const std::string whole_key = build_ + key;
  const fs::path path = entry_path(directory_, whole_key);
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  if (error || size > capacity_) return std::nullopt;
  std::string bytes(size, '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size));
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  return decode(whole_key, bytes);
}

void DiskCache::store(const std::string& key, const Binary& binary) const {
  const std::string whole_key = build_ + key;
  const fs::path path = entry_path(directory_, whole_key);
  const fs::path folder = path.parent_path();
  // Not named by process id: writers on several hosts may share the folder.
  const fs::path draft = folder / ("draft-" + std::to_string(std::random_device()()) + ".kernel");
  std::error_code error;
  fs::create_directories(folder, error);
  std::ofstream file(draft, std::ios::binary);
  file << encode(whole_key, binary);
  file.close();
  if (file) fs::rename(draft, path, error);
  fs::remove(draft, error);
  evict_oldest(folder, capacity_ / kFolderCount);
}

}  // namespace ws::runtime
