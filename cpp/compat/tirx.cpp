#include "compat/tirx.h"

#include <algorithm>

#include "expr/ops.h"
#include "ir/round_scales.h"
#include "ir/walk.h"
#include "layout/algebra.h"
#include "tile/operands/tile.h"
#include "tile/variant/call.h"

namespace ws::compat {
namespace {

using namespace ir;
using tile::Allowance;

bool is_copy(const tile::Call& call) { return call.op() == "copy" || call.op() == "copy_async"; }

// TIRx lets each thread compute on its share of a tile by naming the tile, with no scope.
Level scope_of(const tile::Call& call) {
  if (call.ir().scope != Level::thread || is_copy(call)) return call.ir().scope;
  auto chain = layout::scope(layout_of(call.destination().buffer));
  return chain ? tile::level_of(chain->outer) : Level::thread;
}

std::vector<Allowance> allowances_of(const tile::Call& call) {
  bool has_tensor_memory = std::ranges::any_of(
      call.regions(), [](const Region* region) { return region->buffer->space() == Space::tmem; });
  std::vector<Allowance> allowed;
  if (has_tensor_memory) allowed.push_back(Allowance::rows_on_datapath_f);
  if (call.ir().scope != Level::thread) allowed.push_back(Allowance::regions_by_thread);
  if (is_copy(call)) {
    if (call.option("vec_len")) allowed.push_back(Allowance::unused_vec_len);
    bool in_memory = std::ranges::none_of(call.regions(), [](const Region* region) {
      return region->buffer->space() == Space::local;
    });
    if (call.op() == "copy" && call.ir().scope != Level::thread && in_memory)
      allowed.push_back(Allowance::one_thread_copy);
  } else if (call.op() == "gemm_async") {
    if (has_tensor_memory) allowed.push_back(Allowance::column_major_as_k_major);
  } else {
    allowed.push_back(call.op() == "gemm" ? Allowance::undeclared_replicas
                                          : Allowance::lossy_promotion);
  }
  return allowed;
}

// Where a warp reduces a tile that is spread over its lanes into one that each lane holds whole,
// TIRx combines the lanes, whatever the call's default axis. Empty for any other call.
std::vector<TileArg> lane_axes(const tile::Call& call, Level scope) {
  bool reduces = call.op() == "sum" || call.op() == "max" || call.op() == "min";
  if (!reduces || scope != Level::warp) return {};
  tile::Argument given = call.operand("axes");
  if (given.is_list() || given.integer(-1) != -1) return {};
  auto on_lanes = [](const layout::Iter& iter) { return iter.axis == layout::Axis::laneid; };
  layout::Layout result = layout_of(call.region("dst").buffer);
  if (std::ranges::any_of(result.shard, on_lanes) || std::ranges::none_of(result.replica, on_lanes))
    return {};
  const Buffer& source = call.region("src").buffer;
  auto grouped = layout::try_group(layout_of(source), source->shape);
  std::vector<TileArg> axes;
  for (size_t d = 0; grouped && d < source->shape.size(); ++d) {
    layout::Iters iters = grouped->dimension(d);
    if (std::ranges::none_of(iters, on_lanes)) continue;
    if (!std::ranges::all_of(iters, on_lanes)) return {};
    axes.push_back({make_int(int64_t(d))});
  }
  return axes;
}

TileCall stated(const TileCall& given) {
  tile::Call call(given);
  TileCall result = given;
  result.scope = scope_of(call);
  if (auto axes = lane_axes(call, result.scope); !axes.empty()) {
    auto names = tile::operand_names(call.op());
    result.args.at(std::ranges::find(names, "axes") - names.begin()) = {axes};
  }
  std::vector<TileArg> words;
  for (Allowance allowance : allowances_of(call)) words.push_back({to_text(allowance)});
  if (!words.empty() && !call.option("allow")) result.options.emplace_back("allow", TileArg{words});
  if (call.destination().buffer->dtype.kind == DType::E8M0 && !call.option("round_scales_up"))
    result.options.emplace_back("round_scales_up", TileArg{make_bool(true)});
  return result;
}

Function map_launches(Function function, const std::function<Block(const Block&, Span)>& change) {
  function.body = rewrite(function.body, [&](const Stmt& stmt, Block& out) {
    auto changed = [&](const Block& body) { return change(body, stmt->span); };
    out.push_back(stmt->as<Launch>() ? map_blocks(stmt, changed) : stmt);
  });
  return function;
}

}  // namespace

Function with_tirx_statements(Function function) {
  Stamping off;  // A helper of one kernel may compile another.
  return map_launches(std::move(function), [](const Block& body, Span /*launch*/) {
    return rewrite(with_scales_rounded_up(body), [](const Stmt& stmt, Block& out) {
      const auto* call = stmt->as<TileCall>();
      out.push_back(call != nullptr ? make_stmt(stmt->span, stated(*call)) : stmt);
    });
  });
}

Function with_tirx_assumptions(Function function) {
  return map_launches(std::move(function), [](const Block& body, Span launch) {
    Block out;
    auto state = [&](std::string_view key) {
      auto states_it = [&](const Stmt& stmt) {
        return stmt->as<Attr>() && stmt->as<Attr>()->key == key;
      };
      if (std::ranges::none_of(body, states_it))
        out.push_back(make_stmt(launch, Attr{std::string(key), make_bool(true)}));
    };
    for (const auto& assumption : kAssumptionKeys) state(assumption.first);
    state("rolled_while_loops");
    out.insert(out.end(), body.begin(), body.end());
    return out;
  });
}

}  // namespace ws::compat
