#include "ir/names.h"

#include "support/text.h"

namespace ws::ir {

void Names::reserve(std::string_view words) {
  for (std::string_view word : split(words, ' ')) taken_.emplace(word);
}

std::string Names::fresh(const std::string& wanted) {
  std::string name = wanted;
  const char* joint = wanted.ends_with('_') ? "" : "_";
  while (!taken_.insert(name).second)
    name = format("{}{}{}", wanted, joint, ++last_suffix_[wanted]);
  return scopes_.back().emplace_back(name);
}

void Names::enter() { scopes_.emplace_back(); }

void Names::leave() {
  for (const std::string& name : scopes_.back()) taken_.erase(name);
  scopes_.pop_back();
}

}  // namespace ws::ir
