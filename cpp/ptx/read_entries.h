#pragma once

#include <memory>
#include <vector>

#include "ptx/entry.h"
#include "ptx/notation.h"

namespace ws::ptx {

// The second step of reading the table: from a section's lines to its entries.
std::vector<std::unique_ptr<Entry>> read_entries(const Section& section);

}  // namespace ws::ptx
