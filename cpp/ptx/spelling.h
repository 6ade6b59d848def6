// From an opcode as someone wrote it to the forms that it can mean.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ptx/form.h"

namespace ws::ptx {

// An opcode, or the beginning of one. Modifiers may come in any order, except that those of one
// kind (types, state spaces, layouts, eviction priorities) keep their order, as in PTX itself.
struct Spelling {
  std::vector<std::string> words;
  // The entries that have all of these words.
  std::vector<const Entry*> entries;
  // The legal forms with exactly these words. They differ in their operands.
  std::vector<Form> forms;

  // The words that could be added.
  std::vector<std::string> continuations() const;
  // Throws CompileError to say why there are no forms.
  [[noreturn]] void refuse() const;
};

// Throws CompileError, with a suggestion, if no entry has all the words of `text`. Its first word
// may join several with underscores, as in "shfl_sync". The result lives as long as the process.
const Spelling& spelling_of(std::string_view text);

// The legal forms of `text`, if any.
std::vector<Form> lookup(std::string_view text);

// A word as a Python attribute, and back: global_, shared__cta, sp__2__colon__4, _2d.
std::string escape_token(std::string_view token);
std::string unescape_token(std::string_view attribute);

}  // namespace ws::ptx
