#include "ir/stmt.h"

#include <array>

#include "support/error.h"

namespace ws::ir {
namespace {

struct IdFunction {
  std::string_view name;
  Level group;
  Level unit;
};

constexpr IdFunction kIdFunctions[] = {
    {"cluster_id", Level::grid, Level::cluster},
    {"cta_id", Level::grid, Level::cta},
    {"cta_id_in_cluster", Level::cluster, Level::cta},
    {"cta_id_in_pair", Level::pair, Level::cta},
    {"warpgroup_id", Level::cta, Level::warpgroup},
    {"warp_id", Level::cta, Level::warp},
    {"thread_id", Level::cta, Level::thread},
    {"warp_id_in_wg", Level::warpgroup, Level::warp},
    {"thread_id_in_wg", Level::warpgroup, Level::thread},
    {"lane_id", Level::warp, Level::thread},
};

}  // namespace

Stmt make_stmt(Span span, StmtData data) {
  return std::make_shared<const StmtNode>(StmtNode{span, std::move(data)});
}

std::string to_text(Level level) {
  constexpr std::array names{"grid", "cluster", "pair", "cta", "warpgroup", "warp", "thread"};
  return names[size_t(level)];
}

std::string_view id_function(Level group, Level unit) {
  for (const IdFunction& function : kIdFunctions) {
    if (function.group == group && function.unit == unit) return function.name;
  }
  internal_error("no id counts these levels");
}

std::pair<Level, Level> id_levels(std::string_view function) {
  for (const auto& [name, group, unit] : kIdFunctions) {
    if (name == function) return {group, unit};
  }
  throw CompileError(format("there is no id called {}", function));
}

}  // namespace ws::ir
