#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "arch/tensor_map.h"

namespace ws::lower {

using Dim3 = std::array<uint32_t, 3>;

// How many threads start, in what groups, and with what.
struct LaunchShape {
  Dim3 grid = {1, 1, 1};  // in CTAs, also when there are clusters
  Dim3 block = {1, 1, 1};
  Dim3 cluster = {1, 1, 1};
  Dim3 preferred_cluster = {1, 1, 1};
  uint32_t dynamic_shared_bytes = 0;
  bool cooperative = false;
  bool programmatic = false;  // may start before the previous kernel of the stream has ended
};

// One checked launch. It views the launch plan's scratch space and lives as long as the call.
struct Launch {
  LaunchShape shape;
  std::span<void*> parameters;  // where the value of each kernel parameter lies
  std::span<const size_t> parameter_bytes;
};

// What a launch plan drives: a kernel on a GPU, or in the emulator.
class Device {
 public:
  virtual ~Device() = default;

  virtual void encode(const TensorMap& map, EncodedTensorMap& encoded) = 0;
  virtual void launch(const Launch& launch) = 0;
};

}  // namespace ws::lower
