#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "emulator/dim3.h"

namespace ws::emulator {

// Everything that a thread's special registers are computed from.
struct ThreadPosition {
  Dim3 grid;
  Dim3 block_size;
  Dim3 cluster_size;
  Dim3 block;
  Dim3 thread;
  uint32_t thread_in_block = 0;
  uint32_t rank = 0;
  uint32_t sm = 0;
  uint32_t num_sms = 0;
  uint32_t warps_per_sm = 0;
  uint32_t reserved_shared_start = 0;
  uint32_t dynamic_shared_bytes = 0;
  uint32_t total_shared_bytes = 0;
};

// A special register whose value is fixed for the life of a thread.
struct SpecialRegister {
  uint32_t (*read)(const ThreadPosition& at, int axis) = nullptr;
  int axis = 0;
  bool differs_by_lane = false;
};

std::optional<SpecialRegister> find_special_register(std::string_view name);

}  // namespace ws::emulator
