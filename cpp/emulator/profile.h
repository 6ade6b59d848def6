// What a launch did, instruction by instruction. These are counts, not times.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "emulator/emulation_error.h"

namespace ws::emulator {

// Python's `Counts` says what each means.
struct Counts {
  uint64_t instructions = 0;
  uint64_t thread_instructions = 0;
  uint64_t divergent_branches = 0;
  uint64_t shared_wavefronts = 0;
  uint64_t bank_conflicts = 0;
  uint64_t global_sectors = 0;
  uint64_t global_bytes = 0;
  uint64_t atomics = 0;
  uint64_t local_bytes = 0;
  uint64_t flops = 0;
  uint64_t tensor_flops = 0;
  uint64_t tensor_load = 0;
};

inline constexpr std::array<std::pair<std::string_view, uint64_t Counts::*>, 12> kCounters{{
    {"instructions", &Counts::instructions},
    {"thread_instructions", &Counts::thread_instructions},
    {"divergent_branches", &Counts::divergent_branches},
    {"shared_wavefronts", &Counts::shared_wavefronts},
    {"bank_conflicts", &Counts::bank_conflicts},
    {"global_sectors", &Counts::global_sectors},
    {"global_bytes", &Counts::global_bytes},
    {"atomics", &Counts::atomics},
    {"local_bytes", &Counts::local_bytes},
    {"flops", &Counts::flops},
    {"tensor_flops", &Counts::tensor_flops},
    {"tensor_load", &Counts::tensor_load},
}};

struct Profile {
  std::string kernel;
  std::string_view device;
  Dim3 grid;
  Dim3 block;
  uint64_t shared_bytes = 0;
  uint32_t registers = 0;
  // How many CTAs an SM holds, what keeps it from holding more, and the share of its warps.
  uint64_t ctas_per_sm = 0;
  std::string_view occupancy_limit;
  double occupancy = 0;
  // The distinct sectors of global memory that were read and that were written, in bytes.
  uint64_t bytes_read = 0;
  uint64_t bytes_written = 0;
  // Those that ran.
  std::vector<std::pair<Place, Counts>> instructions;
};

}  // namespace ws::emulator
