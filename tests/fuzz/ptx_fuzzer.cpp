// Any text must be refused or run, with nothing touched outside the kernel's arguments. A run on
// several threads must also agree with a profiled run on one, which checks lane by lane.
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "emulator/decode/program.h"
#include "emulator/launch.h"
#include "emulator/profile.h"
#include "emulator/syntax/module.h"
#include "emulator/tensor_map.h"
#include "support/error.h"

namespace {

using namespace ws::emulator;

template <class Value>
std::vector<std::byte> padded(const Value& value, std::size_t size) {
  std::vector<std::byte> bytes(std::max(size, sizeof value));
  std::memcpy(bytes.data(), &value, sizeof value);
  bytes.resize(size);
  return bytes;
}

// Pointers and tensor maps get the arrays in turn, and anything else is 64.
std::vector<std::byte> argument_for(const Extent& parameter, std::uint64_t address) {
  if (parameter.bytes == sizeof address) return padded(address, parameter.bytes);
  if (parameter.bytes != sizeof(ws::EncodedTensorMap)) return padded(64, parameter.bytes);
  const ws::TensorMap map{.type = ws::TensorMapType::f16,
                          .rank = 2,
                          .address = address,
                          .sizes = {64, 64},
                          .strides = {128},
                          .box = {64, 8},
                          .element_strides = {1, 1},
                          .swizzle = ws::TensorMapSwizzle::b128};
  return padded(encode_tensor_map(map), parameter.bytes);
}

struct Outcome {
  std::vector<std::vector<std::byte>> arrays{3, std::vector<std::byte>(32 << 10)};
  std::optional<FaultKind> fault;

  bool operator==(const Outcome&) const = default;
};

Outcome run(const Kernel& kernel, const Program& program, Launch launch) {
  Outcome outcome;
  for (auto& array : outcome.arrays)
    launch.regions.push_back({"array", array.data(), array.size()});
  assign_addresses(launch.regions);
  for (const Extent& parameter : program.parameters) {
    const Region& region = launch.regions[launch.arguments.size() % launch.regions.size()];
    launch.arguments.push_back(argument_for(parameter, region.address));
  }
  try {
    kernel.launch(launch);
  } catch (const EmulationError& error) {
    outcome.fault = error.kind;
  }
  return outcome;
}

void compare_runs(std::string_view ptx, std::string_view entry) {
  const Program program = load_program(ptx, entry);
  const Kernel kernel(ptx, entry);
  Launch launch{.grid = program.required_cluster.value_or(Dim3{1, 1, 1}),
                .block = program.required_block.value_or(Dim3{64, 1, 1}),
                .shared_bytes = 48 << 10,
                .check = ptx.size() % 4 != 0,
                .max_steps = 4000,
                .threads = 2};
  launch.grid[0] *= 1 + ptx.size() % 3;
  const Outcome quick = run(kernel, program, launch);
  launch.threads = 1;
  launch.profiles = std::make_shared<std::vector<Profile>>();
  if (run(kernel, program, launch) == quick) return;
  std::fputs("the two runs differ\n", stderr);
  std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view ptx(reinterpret_cast<const char*>(data), size);
  try {
    const Module module = parse_module(ptx);
    for (const auto& [name, function] : module.functions) {
      if (function.is_entry) compare_runs(ptx, name);
    }
  } catch (const EmulationError&) {     // NOLINT(bugprone-empty-catch): a refusal is a pass.
  } catch (const ws::ArgumentError&) {  // NOLINT(bugprone-empty-catch)
  }
  return 0;
}
