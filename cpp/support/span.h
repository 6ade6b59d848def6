#pragma once

#include <string>
#include <string_view>

namespace ws {

// A place in the user's Python source. Lines count from 1. Columns count UTF-8 bytes from 0, as
// Python's `ast` does.
struct Span {
  const std::string* file = nullptr;  // From `intern_file`; null where the place is unknown.
  int line = 0;
  int column = 0;
  int end_column = 0;

  explicit operator bool() const { return file != nullptr; }
  bool operator==(const Span&) const = default;
};

// The one copy of a file name, which lives as long as the process.
const std::string* intern_file(std::string_view name);

}  // namespace ws
