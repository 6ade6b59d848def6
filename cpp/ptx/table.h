// The instruction table. A section is read when one of its mnemonics is first asked for, and its
// entries then live as long as the process.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ptx/entry.h"

namespace ws::ptx {

// The first words of all opcodes, sorted.
const std::vector<std::string>& all_mnemonics();

// The entries whose opcodes begin with this word.
std::vector<const Entry*> entries_of(std::string_view mnemonic);

// In the order of the manual.
const std::vector<const Entry*>& all_entries();

}  // namespace ws::ptx
