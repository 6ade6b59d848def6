#include "emulator/decode/special_register.h"

#include "arch/gpu_model.h"
#include "emulator/addresses.h"
#include "emulator/lanes.h"

namespace ws::emulator {
namespace {

using At = const ThreadPosition&;

struct Entry {
  std::string_view name;
  uint32_t (*read)(At at, int axis);
};

uint32_t lane_of(At at) { return at.thread_in_block % kWarpSize; }
LaneMask own_bit(At at) { return LaneMask{1} << lane_of(at); }
uint32_t blocks_in_cluster(At at) { return volume(at.cluster_size); }

constexpr Entry kWithAxes[] = {
    {"%tid", [](At at, int axis) { return at.thread[axis]; }},
    {"%ntid", [](At at, int axis) { return at.block_size[axis]; }},
    {"%ctaid", [](At at, int axis) { return at.block[axis]; }},
    {"%nctaid", [](At at, int axis) { return at.grid[axis]; }},
    {"%clusterid", [](At at, int axis) { return at.block[axis] / at.cluster_size[axis]; }},
    {"%nclusterid", [](At at, int axis) { return at.grid[axis] / at.cluster_size[axis]; }},
    {"%cluster_ctaid", [](At at, int axis) { return at.block[axis] % at.cluster_size[axis]; }},
    {"%cluster_nctaid", [](At at, int axis) { return at.cluster_size[axis]; }},
};

constexpr Entry kScalars[] = {
    {"%laneid", [](At at, int) { return lane_of(at); }},
    {"%warpid", [](At at, int) { return at.thread_in_block / kWarpSize; }},
    {"%nwarpid", [](At at, int) { return at.warps_per_sm; }},
    {"%smid", [](At at, int) { return at.sm; }},
    {"%nsmid", [](At at, int) { return at.num_sms; }},
    {"%gridid", [](At, int) { return 1U; }},
    {"%cluster_ctarank", [](At at, int) { return at.rank; }},
    {"%cluster_nctarank", [](At at, int) { return blocks_in_cluster(at); }},
    {"%is_explicit_cluster", [](At at, int) { return blocks_in_cluster(at) > 1 ? 1U : 0U; }},
    {"%lanemask_eq", [](At at, int) { return own_bit(at); }},
    {"%lanemask_lt", [](At at, int) { return own_bit(at) - 1; }},
    {"%lanemask_le", [](At at, int) { return own_bit(at) * 2 - 1; }},
    {"%lanemask_ge", [](At at, int) { return ~(own_bit(at) - 1); }},
    {"%lanemask_gt", [](At at, int) { return ~(own_bit(at) * 2 - 1); }},
    {"%envreg1", [](At, int) { return uint32_t(kGridWorkspace >> 32); }},
    {"%envreg2", [](At, int) { return uint32_t(kGridWorkspace); }},
    {"%dynamic_smem_size", [](At at, int) { return at.dynamic_shared_bytes; }},
    {"%reserved_smem_offset_begin", [](At at, int) { return at.reserved_shared_start; }},
    {"%reserved_smem_offset_0", [](At at, int) { return at.reserved_shared_start; }},
    // Cooperative groups keep the barriers of tiles wider than a warp here.
    {"%reserved_smem_offset_1", [](At at, int) { return at.reserved_shared_start + 64; }},
    {"%reserved_smem_offset_end",
     [](At at, int) { return at.reserved_shared_start + kReservedSharedBytes; }},
    {"%reserved_smem_offset_cap", [](At, int) { return kReservedSharedBytes; }},
    {"%total_smem_size", [](At at, int) { return at.total_shared_bytes; }},
};

}  // namespace

std::optional<SpecialRegister> find_special_register(std::string_view name) {
  for (const Entry& entry : kScalars) {
    if (entry.name == name) return SpecialRegister{entry.read, 0, name.starts_with("%lane")};
  }
  if (!name.ends_with(".x") && !name.ends_with(".y") && !name.ends_with(".z")) return std::nullopt;
  for (const Entry& entry : kWithAxes) {
    if (entry.name == name.substr(0, name.size() - 2)) {
      return SpecialRegister{entry.read, name.back() - 'x', entry.name == "%tid"};
    }
  }
  return std::nullopt;
}

}  // namespace ws::emulator
