#include "ptx/table.h"

#include <algorithm>
#include <mutex>

#include "ptx/read_entries.h"

namespace ws::ptx {
namespace {

struct LazySection {
  Section section;
  std::vector<std::unique_ptr<Entry>> entries;
};

std::vector<LazySection>& sections() {
  static std::vector<LazySection> all = [] {
    std::vector<LazySection> list;
    for (const Chapter* chapter : all_chapters()) {
      for (Section& section : split_sections(*chapter)) list.push_back({std::move(section)});
    }
    return list;
  }();
  return all;
}

const std::vector<std::unique_ptr<Entry>>& entries_in(LazySection& lazy) {
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  if (lazy.entries.empty()) lazy.entries = read_entries(lazy.section);
  return lazy.entries;
}

}  // namespace

const std::vector<std::string>& all_mnemonics() {
  static const std::vector<std::string> all = [] {
    std::vector<std::string> words;
    for (const LazySection& lazy : sections()) {
      words.insert(words.end(), lazy.section.mnemonics.begin(), lazy.section.mnemonics.end());
    }
    std::ranges::sort(words);
    words.erase(std::unique(words.begin(), words.end()), words.end());
    return words;
  }();
  return all;
}

std::vector<const Entry*> entries_of(std::string_view mnemonic) {
  std::vector<const Entry*> found;
  for (LazySection& lazy : sections()) {
    if (std::ranges::count(lazy.section.mnemonics, mnemonic) == 0) continue;
    for (const auto& entry : entries_in(lazy)) {
      if (cut(entry->mnemonic, ".").first == mnemonic) found.push_back(entry.get());
    }
  }
  return found;
}

const std::vector<const Entry*>& all_entries() {
  static const std::vector<const Entry*> all = [] {
    std::vector<const Entry*> list;
    for (LazySection& lazy : sections()) {
      for (const auto& entry : entries_in(lazy)) list.push_back(entry.get());
    }
    return list;
  }();
  return all;
}

}  // namespace ws::ptx
