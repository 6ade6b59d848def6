// Any text must be refused or run, with nothing touched outside the kernel's arguments.
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "emulator/decode/program.h"
#include "emulator/launch.h"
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

// Pointers and tensor maps all get one array, and anything else is 64.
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

void run(std::string_view ptx, std::string_view entry) {
  const Program program = load_program(ptx, entry);
  std::vector<std::byte> array(32 << 10);
  Launch launch{.grid = program.required_cluster.value_or(Dim3{1, 1, 1}),
                .block = program.required_block.value_or(Dim3{128, 1, 1}),
                .shared_bytes = 48 << 10,
                .regions = {{"array", array.data(), array.size()}},
                .check = ptx.size() % 2 == 0,
                .max_steps = 2000};
  assign_addresses(launch.regions);
  for (const Extent& parameter : program.parameters) {
    launch.arguments.push_back(argument_for(parameter, launch.regions[0].address));
  }
  Kernel(ptx, entry).launch(launch);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view ptx(reinterpret_cast<const char*>(data), size);
  try {
    const Module module = parse_module(ptx);
    for (const auto& [name, function] : module.functions) {
      if (function.is_entry) run(ptx, name);
    }
  } catch (const EmulationError&) {     // NOLINT(bugprone-empty-catch): a refusal is a pass.
  } catch (const ws::ArgumentError&) {  // NOLINT(bugprone-empty-catch)
  }
  return 0;
}
