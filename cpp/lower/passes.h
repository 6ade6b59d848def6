// The steps of lowering. lower.cpp lists them in order.
#pragma once

#include "analysis/pointers.h"
#include "lower/kernel.h"

namespace ws::lower {

// A scalar whose one write dominates its reads becomes a Let, so that facts pass through it.
void promote_scalars(ir::Function& function);
void promote_scalars(ir::KernelFunction& function);
// Gives each thread its own copy of the host's mutable scalars, as they were at the launch.
void capture_host_scalars(ir::Function& function);

// Substitutes constant Lets, drops the branches that this decides, and expands the host's T.unroll
// loops.
void propagate_constants(ir::Function& function);
// The same, for a kernel's own T.unroll loops.
void unroll_loops(ir::KernelFunction& function);

// Takes the body out of each Launch, in their order.
std::vector<ir::KernelFunction> outline_launches(ir::Function& function);

// Removes the Attr statements that state assumptions, and records those.
void apply_assumptions(ir::KernelFunction& function);

// Where `pred=` is false, a destination keeps its value. Only one that has none is left undefined.
void keep_predicated_destinations(ir::KernelFunction& function);

// Derives the launch from the ids that the kernel declares, and gives every Ids its extents.
LaunchSizes solve_launch_sizes(ir::KernelFunction& function);
// Puts a check before each access that has subscripts, and removes those.
void insert_index_checks(ir::KernelFunction& function);
// Checks the preconditions of T.cuda.warp_* and cta_* reductions. Where a warp may lack lanes, it
// has them vote on who is there, and reduce among themselves.
void check_reductions(Kernel& kernel);
// Has the launch refuse sizes at which an index made of ids and host values would wrap.
void require_indices_fit(Kernel& kernel);
// Replaces each Ids with Lets of the hardware's indices.
void bind_ids(ir::KernelFunction& function, const LaunchSizes& sizes);
// A Call that stands for the CUDA variable that its argument names, such as "threadIdx.x".
inline constexpr std::string_view kCudaVariable = "cuda.variable";

// Turns T.vectorized loops into vector statements or, where it cannot, into T.unroll loops.
void vectorize_loops(Kernel& kernel);
void simplify(ir::KernelFunction& function);
// Splits each vector access that is not provably aligned into its lanes.
void split_unaligned_vectors(ir::KernelFunction& function);

// Keeps the compiler from moving a use of an asynchronous instruction's registers across the
// fence before it or the wait after it. A memory clobber does not.
void rebind_in_flight_registers(ir::KernelFunction& function, const analysis::Pointers& pointers);
// Keeps the assembler from overwriting a wgmma's A in a loop that only reads it.
void refresh_invariant_wgmma_operands(ir::KernelFunction& function,
                                      const analysis::Pointers& pointers);
// Keeps each wgmma.wait_group below the arithmetic that precedes it.
void pin_wgmma_waits(ir::KernelFunction& function);

// Removes the Attr statements, and records what they and the instructions ask of the launch.
void apply_settings(Kernel& kernel);
// Finds how each parameter and allocation is used, and refuses accesses that are provably wrong.
void analyse_memory(Kernel& kernel, const analysis::Pointers& pointers);
// Lists the tensor maps that are stored through, and marks those that are parameters as written.
void find_map_stores(Kernel& kernel);
// Checks the allocations, and totals the shared ones.
void plan_storage(Kernel& kernel, const analysis::Pointers& pointers);
// Removes views and unused declarations, and lists what the kernel takes from the host.
void prune(Kernel& kernel);

// Throws std::logic_error unless the kernel is fit to print: it has only statements that CUDA has,
// with the dtypes they need, and its variables are arguments or are declared once and in scope.
void verify_lowered(const Kernel& kernel, bool for_emulator);
ir::Block without_dead_code(const ir::Block& block);

}  // namespace ws::lower
