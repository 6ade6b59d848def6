#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/emulation_error.h"
#include "emulator/module_variables.h"

namespace ws::emulator {

class LaunchHistory;
struct Profile;
struct Program;

// Host memory that a kernel may touch. Regions may overlap.
struct Region {
  std::string name;
  std::byte* data = nullptr;
  size_t size = 0;
  bool writable = true;
  // What the kernel knows `data` as.
  uint64_t address = 0;
  // For memory that starts with no value, whether each byte has one yet. A launch adds its writes.
  std::vector<bool>* has_value = nullptr;
};

// Gives each region its address. Regions that overlap on the host still do. All others end up
// far apart, so that an index out of bounds never lands in another array.
void assign_addresses(std::vector<Region>& regions);

// A name for some bytes of dynamic shared memory, for reports. Names may overlap.
struct SharedName {
  std::string name;
  uint32_t offset = 0;
  uint32_t size = 0;
};

// For one block. A step is a warp's instruction, or one access to memory.
inline constexpr uint64_t kDefaultMaxSteps = 100'000'000;

struct Launch {
  Dim3 grid{1, 1, 1};  // In blocks.
  Dim3 block{1, 1, 1};
  Dim3 cluster{1, 1, 1};  // All ones defers to the kernel's `.reqnctapercluster`.
  uint32_t shared_bytes = 0;
  // The bytes of each parameter.
  std::vector<std::vector<std::byte>> arguments;
  // A variable of the module starts from its first value, unless one of these has its address.
  std::vector<Region> regions;
  std::vector<SharedName> shared_names;

  // It may start before the launch before it has ended.
  bool is_dependent = false;
  // Each thread's, by the assembler's report; 0 if that is not known.
  uint32_t registers = 0;

  // Whether to look for races, hazards and doubtful values. Bounds are always checked.
  bool check = true;
  // Whether to report, too, what the manual forbids but other compilers rely on.
  bool strict = false;
  // The name of a `GpuModel`. Empty means the usual one for the PTX's target.
  std::string device;
  uint64_t seed = 0;
  uint64_t max_steps = kDefaultMaxSteps;
  // How many host threads may run clusters; 0 for one on each core. Nothing else depends on it.
  uint32_t threads = 0;

  // Each of these may be empty.
  // This launch adds its own.
  std::shared_ptr<std::vector<Profile>> profiles;
  // What earlier launches used. This launch adds to it.
  LaunchHistory* history = nullptr;
  std::function<void(std::string_view)> print;
  std::function<void(const Note&)> warn;
  // Called many times a second. It may throw to stop the kernel, as for Ctrl-C.
  std::function<void()> poll;
};

// One entry of a PTX module, parsed and decoded. It can be launched any number of times.
class Kernel {
 public:
  // Throws `EmulationError` for PTX that cannot be run, and `ArgumentError` for a missing entry.
  Kernel(std::string_view ptx, std::string_view entry, const Numbering& numbering = {});

  // Those that it names.
  const std::vector<ModuleVariable>& variables() const;

  // Throws `ArgumentError` for a launch that a GPU would refuse, and `EmulationError` for its
  // findings.
  void launch(const Launch& launch) const;

 private:
  std::shared_ptr<const Program> program_;
};

}  // namespace ws::emulator
