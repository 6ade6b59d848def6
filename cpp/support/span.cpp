#include "support/span.h"

#include <mutex>
#include <unordered_set>

namespace ws {

const std::string* intern_file(std::string_view name) {
  static std::mutex mutex;
  static std::unordered_set<std::string> names;
  std::scoped_lock lock(mutex);
  return &*names.emplace(name).first;
}

}  // namespace ws
