#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace ws::ir {

// Hands out names, as near to the wanted ones as can be, so that none hides another.
class Names {
 public:
  // Keeps each word of a space-separated list from being handed out.
  void reserve(std::string_view words);
  std::string fresh(const std::string& wanted);

  // Names handed out after `enter` are free again after the matching `leave`.
  void enter();
  void leave();

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> last_suffix_;
  std::vector<std::vector<std::string>> scopes_{1};
};

}  // namespace ws::ir
