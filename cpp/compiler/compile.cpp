#include "compiler/compile.h"

#include <algorithm>

#include "ir/walk.h"
#include "lower/lower.h"
#include "lower/plan/build.h"
#include "support/error.h"

namespace ws::compiler {
namespace {

Module finish(std::shared_ptr<const Dispatched> dispatched, bool for_emulator) {
  Module module;
  for (const lower::Kernel& kernel : dispatched->kernels)
    module.kernels.push_back(lower::lower(kernel, for_emulator));
  codegen::name_entries(module.kernels);
  module.cuda = codegen::print_cuda(module.kernels, for_emulator);
  module.plan = lower::build_plan(dispatched->host, module.kernels);
  module.dispatched = std::move(dispatched);
  return module;
}

Module compile_for(const lower::Outlined& function, const Target& target, const Options& options) {
  auto probed = std::make_shared<bool>(false);
  ir::EffectsProbe probe = codegen::effects_probe(
      [probed, to_ptx = options.to_ptx](const std::string& cuda, const std::string& arch) {
        *probed = true;
        return to_ptx(cuda, arch);
      },
      target);
  Dispatched dispatched{.host = function.host, .target = target};
  for (ir::KernelFunction kernel : function.kernels) {
    kernel.fast_math = options.fast_math;
    kernel.probe = probe;
    // No launch starts early on an older GPU, so raw CUDA may well leave its wait out there.
    kernel.assumes.stream_order = target.sm < 90 && !ir::foreign_calls(kernel.device).empty();
    dispatched.kernels.push_back(lower::lower_tiles(std::move(kernel), target));
  }
  Module module = finish(std::make_shared<const Dispatched>(std::move(dispatched)), false);
  auto dispatches = [](const lower::Kernel& kernel) { return !kernel.tile_choices.empty(); };
  module.depends_on_target = *probed || std::ranges::any_of(module.kernels, dispatches);
  return module;
}

// Why `target` has too little for `kernel`, if it has.
std::optional<CompileError> shortage(const lower::Kernel& kernel, const Target& target) {
  Span span = kernel.function.span;
  // Only an `a` target, such as sm_90a, may declare more than 48 KiB statically.
  if (kernel.static_shared_bytes > kMaxStaticSharedBytes &&
      target.features != Target::Features::specific) {
    return CompileError(format("static shared memory needs {} bytes, but {} are available on {}",
                               kernel.static_shared_bytes, kMaxStaticSharedBytes, target),
                        span)
        .help("use scope=\"shared.dyn\" or T.SMEMPool, which can have more");
  }
  int64_t shared = kernel.static_shared_bytes + kernel.dynamic_shared_bytes;
  if (shared > target.max_shared_bytes_per_block()) {
    return CompileError(
        format("the kernel needs {} bytes of shared memory, but {} are available on {}", shared,
               target.max_shared_bytes_per_block(), target),
        span);
  }
  const auto& [x, y, z] = kernel.sizes.cluster;
  if (x * y * z <= target.max_blocks_per_cluster()) return std::nullopt;
  return CompileError(format("{} cannot run clusters of {} CTAs: its limit is {}", target,
                             join(kernel.sizes.cluster, " x "), target.max_blocks_per_cluster()),
                      span);
}

bool runs_on(const Module& module, const Target& target) {
  auto lacks = [&](const lower::Kernel& kernel) { return shortage(kernel, target).has_value(); };
  return std::ranges::none_of(module.kernels, lacks) &&
         std::ranges::all_of(module.cuda.instructions, [&](const ir::Stmt& stmt) {
           return ptx::runs_on(stmt->as<ir::Instruction>()->call, target);
         });
}

bool has_tile_calls(const ir::KernelFunction& kernel) {
  bool found = false;
  ir::visit(kernel.device,
            [&](const ir::Stmt& stmt) { found = found || stmt->as<ir::TileCall>(); });
  return found;
}

// Whether `target` has the instructions that the kernel itself names.
bool has_instructions_of(const ir::KernelFunction& kernel, const Target& target) {
  bool has_all = true;
  ir::visit(kernel.device, [&](const ir::Stmt& stmt) {
    const auto* instruction = stmt->as<ir::Instruction>();
    has_all = has_all && (instruction == nullptr || ptx::runs_on(instruction->call, target));
  });
  return has_all;
}

}  // namespace

Module compile(const ir::Function& function, const Options& options) {
  Stamping off;  // A helper of one kernel may compile another.
  lower::Outlined outlined = lower::outline(function);
  if (options.target || std::ranges::none_of(outlined.kernels, has_tile_calls))
    return compile_for(outlined, options.target.value_or(Target()), options);
  // The newest target refuses the least, so it is its complaint that is passed on.
  for (const char* name : {"sm_80", "sm_90a"}) {
    auto is_too_new = [&](const ir::KernelFunction& kernel) {
      return !has_instructions_of(kernel, parse_target(name));
    };
    if (std::ranges::any_of(outlined.kernels, is_too_new)) continue;
    try {
      Module module = compile_for(outlined, parse_target(name), options);
      if (runs_on(module, parse_target(name))) return module;
    } catch (const CompileError&) {
      continue;
    }
  }
  return compile_for(outlined, parse_target("sm_100a"), options);
}

Module for_emulator(const Module& module) {
  Stamping off;
  return finish(module.dispatched, true);
}

void check_target(const Module& module, const Target& target, Version isa) {
  for (const lower::Kernel& kernel : module.kernels) {
    if (!kernel.misaligned.empty()) throw CompileError(kernel.misaligned.front());
  }
  for (const ir::Stmt& stmt : module.cuda.instructions) {
    at_span(stmt->span, [&] { ptx::check_floor(stmt->as<ir::Instruction>()->call, target, isa); });
  }
  for (const lower::Kernel& kernel : module.kernels) {
    if (std::optional<CompileError> error = shortage(kernel, target)) throw CompileError(*error);
  }
}

std::optional<Target> lowest_target(const Module& module) {
  for (const Target& target : all_targets()) {
    if (target.sm >= Target().sm && runs_on(module, target)) return target;
  }
  return std::nullopt;
}

}  // namespace ws::compiler
