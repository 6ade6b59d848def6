// The first step of reading the table: from a chapter's text to plain lines. The notation is
// described in table/chapters.h.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ptx/table/chapters.h"

namespace ws::ptx {

struct Line {
  std::string text;
  bool indented = false;
};

using Definitions = std::map<std::string, std::vector<Line>, std::less<>>;

struct Section {
  const Chapter* chapter;
  std::vector<std::string> mnemonics;
  std::string summary;
  std::vector<Line> lines;
  std::shared_ptr<const Definitions> definitions;
};

std::vector<Section> split_sections(const Chapter& chapter);

// The section's lines with every <name> replaced: one copy for each choice of `each` rows.
std::vector<std::vector<Line>> instantiate(const Section& section);

// The words of a list, separated by spaces or bars, with groups such as x(1 2) multiplied out.
std::vector<std::string> expand_words(std::string_view list);

std::string_view trim(std::string_view text);
// What precedes and follows the first `separator`, trimmed. Without one, nothing follows.
std::pair<std::string_view, std::string_view> cut(std::string_view text,
                                                  std::string_view separator);
// As `split`, but trimming each piece and keeping empty ones.
std::vector<std::string_view> fields(std::string_view text, char separator);
// Drops `prefix` from `text`, if it is there.
bool consume(std::string_view& text, std::string_view prefix);

}  // namespace ws::ptx
