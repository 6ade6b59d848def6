#include "lower/lower.h"

#include "ir/subscripts.h"
#include "ir/verifier.h"
#include "lower/passes.h"

namespace ws::lower {

Outlined outline(ir::Function function) {
  ir::verify(function);
  promote_scalars(function);
  capture_host_scalars(function);
  promote_scalars(function);
  propagate_constants(function);
  std::vector<ir::KernelFunction> kernels = outline_launches(function);
  return {std::move(function), std::move(kernels)};
}

Kernel lower_tiles(ir::KernelFunction source, const Target& target) {
  Kernel kernel{.function = std::move(source)};
  ir::KernelFunction& function = kernel.function;

  apply_assumptions(function);
  keep_predicated_destinations(function);
  kernel.sizes = solve_launch_sizes(function);

  const auto& [x, y, z] = kernel.sizes.cluster;
  kernel.tile_choices = tile::dispatch(function, target, kernel.sizes.block, x * y * z);
  if (!kernel.tile_choices.empty()) {  // A registered variant may have declared scalars and ids.
    ir::verify(function);
    promote_scalars(function);
    kernel.sizes = solve_launch_sizes(function);
  }

  for (const tile::Choice& choice : kernel.tile_choices)
    kernel.apart.insert(kernel.apart.end(), choice.apart.begin(), choice.apart.end());
  return kernel;
}

Kernel lower(Kernel kernel, bool for_emulator) {
  ir::KernelFunction& function = kernel.function;
  if (for_emulator && !function.assumes.flat_indices) {
    insert_index_checks(function);
  } else {
    function.host = ir::without_subscripts(function.host);
    function.device = ir::without_subscripts(function.device);
  }
  if (!function.assumes.valid_reductions) check_reductions(kernel);
  if (!function.assumes.indices_fit) require_indices_fit(kernel);

  bind_ids(function, kernel.sizes);
  vectorize_loops(kernel);
  unroll_loops(function);
  simplify(function);
  split_unaligned_vectors(function);

  apply_settings(kernel);
  analysis::Pointers pointers(function);
  analyse_memory(kernel, pointers);
  find_map_stores(kernel);
  plan_storage(kernel, pointers);
  if (!kernel.has_movable_wgmma_waits) pin_wgmma_waits(function);
  refresh_invariant_wgmma_operands(function, pointers);
  rebind_in_flight_registers(function, pointers);
  prune(kernel);
  verify_lowered(kernel, for_emulator);
  return kernel;
}

}  // namespace ws::lower
