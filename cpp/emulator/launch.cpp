#include "emulator/launch.h"

#include <algorithm>
#include <deque>

#include "arch/gpu_model.h"
#include "arch/target.h"
#include "emulator/machine/runs.h"
#include "support/error.h"

namespace ws::emulator {
namespace {

// Every actor needs a number.
constexpr uint64_t kMaxCheckedWarps = (uint64_t{~Actor{0}} + 1) / kActorsPerWarp;

template <class... Values>
void require(bool holds, std::string_view rule, const Values&... values) {
  if (!holds) throw ArgumentError(format(rule, values...));
}

const GpuModel& choose_device(const Program& program, const Launch& launch) {
  if (launch.device.empty()) return default_gpu_model(program.sm);
  const GpuModel& device = find_gpu_model(launch.device);
  bool runs = program.target.ends_with('a')   ? device.sm == program.sm
              : program.target.ends_with('f') ? device.sm / 10 == program.sm / 10
                                              : true;
  require(runs && device.sm >= program.sm, "the {} (sm_{}) cannot run code for {}", device.name,
          device.sm, program.target);
  return device;
}

void check_arguments(const Program& program, const Launch& launch) {
  require(launch.arguments.size() == program.parameters.size(),
          "{} takes {} arguments, but {} were given", program.routines[0].name,
          program.parameters.size(), launch.arguments.size());
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    require(launch.arguments[i].size() == program.parameters[i].bytes,
            "parameter {} ({}) takes {} bytes, but its argument has {}", i,
            program.parameters[i].name, program.parameters[i].bytes, launch.arguments[i].size());
  }
}

void check_block(const Program& program, const Dim3& block) {
  for (int axis = 0; axis < 3; ++axis) {
    require(block[axis] >= 1 && block[axis] <= kMaxBlock[axis],
            "the block is {}, but must lie within {}", describe(block), describe(kMaxBlock));
  }
  uint64_t limit =
      std::min<uint64_t>(kMaxThreadsPerBlock, volume(program.largest_block.value_or(kMaxBlock)));
  require(volume(block) <= limit, "the block has {} threads, but this kernel allows {}",
          volume(block), limit);
  require(block == program.required_block.value_or(block),
          "the block is {}, but this kernel requires {}", describe(block),
          describe(program.required_block.value_or(block)));
}

Dim3 choose_cluster(const Program& program, const Launch& launch) {
  Dim3 cluster = program.required_cluster.value_or(launch.cluster);
  require(launch.cluster == cluster || launch.cluster == Dim3{1, 1, 1},
          "the cluster is {}, but this kernel requires {}", describe(launch.cluster),
          describe(cluster));
  // Portable PTX for an older GPU runs in clusters on a newer one.
  uint32_t limit = Target{.sm = 90}.max_blocks_per_cluster();
  for (int axis = 0; axis < 3; ++axis) {
    require(launch.grid[axis] <= kMaxGrid[axis], "the grid is {}, but must lie within {}",
            describe(launch.grid), describe(kMaxGrid));
    require(cluster[axis] >= 1 && cluster[axis] <= limit && volume(cluster) <= limit,
            "the cluster is {}, but must have 1 to {} blocks", describe(cluster), limit);
    require(launch.grid[axis] % cluster[axis] == 0,
            "the grid {} is not a multiple of the cluster {}", describe(launch.grid),
            describe(cluster));
  }
  return cluster;
}

void check_resources(const Program& program, const Launch& launch, const Dim3& cluster,
                     const GpuModel& device) {
  uint64_t shared = launch.shared_bytes;
  for (const SharedVariable& variable : program.shared_variables) shared += variable.bytes;
  Target target{.sm = device.sm};
  require(shared <= uint64_t(target.max_shared_bytes_per_block()),
          "the kernel needs {} bytes of shared memory, but {} has {}", shared,
          launch.device.empty() ? program.target : "the " + launch.device,
          target.max_shared_bytes_per_block());

  uint64_t thread_bytes = thread_bytes_of_block(program, launch.block) * volume(cluster);
  require(thread_bytes <= kMaxThreadBytes,
          "one cluster's registers and local memory would take {} bytes, over the limit of {}",
          thread_bytes, kMaxThreadBytes);

  uint64_t checked_blocks = kMaxCheckedWarps / warps_in(launch.block);
  require(!launch.check || volume(launch.grid) <= checked_blocks,
          "the grid has {} blocks, but only {} of this size can be checked; pass check=False",
          volume(launch.grid), checked_blocks);
}

using Storage = std::deque<std::vector<std::byte>>;

// Adds the memory that lasts for one launch, which `storage` holds.
Launch with_own_regions(const Program& program, Launch launch, Storage& storage) {
  auto add = [&](const std::string& name, uint64_t address, size_t size, bool writable) {
    std::byte* data = storage.emplace_back(size).data();
    launch.regions.push_back({name, data, size, writable, address});
    return data;
  };
  for (const ModuleVariable& variable : program.variables) {
    if (std::ranges::count(launch.regions, variable.address, &Region::address) != 0) continue;
    std::ranges::copy(variable.initial,
                      add(variable.name, variable.address, variable.bytes, variable.is_writable()));
  }
  add("the grid barrier", kGridWorkspace, 2 * sizeof(uint32_t), true);
  if (program.parameters.empty()) return launch;
  const Extent& last = program.parameters.back();
  std::byte* parameters =
      add("the kernel's parameters", kParameters, last.offset + last.bytes, false);
  for (size_t i = 0; i < program.parameters.size(); ++i) {
    std::ranges::copy(launch.arguments[i], parameters + program.parameters[i].offset);
  }
  return launch;
}

}  // namespace

void assign_addresses(std::vector<Region>& regions) {
  // Host allocators align to this, so a view that starts off such a boundary still does.
  constexpr uintptr_t kKeptAlignment = 16;
  auto host = [](const Region* region) { return reinterpret_cast<uintptr_t>(region->data); };
  std::vector<Region*> sorted;
  sorted.reserve(regions.size());
  for (Region& region : regions) sorted.push_back(&region);
  std::sort(sorted.begin(), sorted.end(), [&](auto* a, auto* b) { return host(a) < host(b); });

  for (auto first = sorted.begin(); first != sorted.end();) {
    auto last = first + 1;
    for (auto end = host(*first) + (*first)->size; last != sorted.end() && host(*last) < end;
         ++last) {
      end = std::max(end, host(*last) + (*last)->size);
    }
    // Numbered by argument, so that addresses are the same on every run. Window 0 is for null.
    uint64_t window = *std::min_element(first, last) - regions.data() + 1;
    if (window >= kWindowsPerArea) {
      throw ArgumentError(format("a launch may have {} arrays", kWindowsPerArea - 1));
    }
    uintptr_t origin = host(*first) / kKeptAlignment * kKeptAlignment;
    for (; first != last; ++first) {
      (*first)->address = window_middle(Area::arrays, window) + (host(*first) - origin);
    }
  }
}

Kernel::Kernel(std::string_view ptx, std::string_view entry, const Numbering& numbering)
    : program_(std::make_shared<const Program>(load_program(ptx, entry, numbering))) {}

const std::vector<ModuleVariable>& Kernel::variables() const { return program_->variables; }

void Kernel::launch(const Launch& launch) const {
  check_arguments(*program_, launch);
  check_block(*program_, launch.block);
  Dim3 cluster = choose_cluster(*program_, launch);
  const GpuModel& device = choose_device(*program_, launch);
  check_resources(*program_, launch, cluster, device);
  Storage storage;
  const Launch complete = with_own_regions(*program_, launch, storage);
  Setup setup(*program_, complete, cluster, device);
  if (auto error = run_and_check(setup, complete)) throw EmulationError(*error);
}

}  // namespace ws::emulator
