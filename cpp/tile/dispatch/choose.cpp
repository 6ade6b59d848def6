#include "tile/dispatch/choose.h"

#include <algorithm>

#include "support/error.h"

namespace ws::tile {
namespace {

using ir::Level;
using Names = std::vector<std::string>;
using Candidates = std::vector<const Variant*>;

// What a call takes, whichever variant lowers it.
const Names& common_options(const Call& call) {
  static const Names usual = {"dispatch", "workspace", "assume_uniform", "allow",
                              "round_scales_up"};
  static const Names with_vec_len = [] {
    Names names = usual;
    names.emplace_back("vec_len");
    return names;
  }();
  return call.allows(Allowance::unused_vec_len) ? with_vec_len : usual;
}

bool has(const Names& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

std::string callee(const Call& call) {
  Level scope = call.ir().scope;
  std::string op = call.op() == "reduce_into" ? "reduce" : call.op();
  return scope == Level::thread ? "Tx." + op : format("Tx.{}.{}", scope, op);
}

std::string suggestion(const std::string& given, const Names& known, std::string_view kinds) {
  std::string near = closest(given, known);
  return near.empty() ? format("the {} are {}", kinds, join(known, ", "))
                      : format("did you mean {}?", near);
}

void check_options(const Call& call, const Candidates& candidates) {
  if (call.ir().options.empty()) return;
  Names known = common_options(call);
  for (const Variant* variant : candidates) {
    if (variant->external) return;
    for (const std::string& key : variant->options) {
      if (!has(known, key)) known.push_back(key);
    }
  }
  for (const auto& [key, value] : call.ir().options) {
    if (has(known, key)) continue;
    throw CompileError(format("Tx.{} has no option {}=", call.op(), key))
        .help(suggestion(key, known, "options"));
  }
}

Candidates named_or_automatic(const Call& call, Candidates candidates) {
  Argument dispatch = call.option("dispatch");
  if (!dispatch) {
    std::erase_if(candidates, [](const Variant* variant) { return variant->only_when_named; });
    return candidates;
  }
  Names names;
  for (const Variant* variant : candidates) names.push_back(variant->name);
  const std::string& name = dispatch.text();
  for (const Variant* variant : candidates) {
    if (variant->name == name) return {variant};
  }
  throw CompileError(format("no variant named '{}' is registered for Tx.{}", name, call.op()))
      .help(suggestion(name, names, "variants"));
}

// The group that must agree on a guard. Warps that keep to their own registers and lanes of tensor
// memory never meet, so each may decide for itself.
Level level_of_agreement(const Call& call, const Site& site) {
  for (const ir::Region* region : call.regions()) {
    Space space = region->buffer->space();
    if (space != Space::local && space != Space::tmem) return site.scope;
  }
  return Level::warp;
}

void check_group_is_whole(const Call& call, const Site& site, bool external) {
  if (site.scope == Level::thread) return;
  if (site.cta_threads == 0) {
    throw CompileError(
        format("{} needs the number of threads in a CTA to be a constant", callee(call)));
  }
  const analysis::ActiveThreads& active = site.active;
  Level agreeing = external ? site.scope : level_of_agreement(call, site);
  // With no guard to blame, a group is partial because the CTA ends inside it.
  Level whole = active.guard_of(site.scope) ? agreeing : site.scope;
  bool partial = !external && (active.groups(whole) & active.partial).any();
  bool unsure =
      !call.option("assume_uniform").flag() && (active.groups(agreeing) & active.unsure).any();
  if (!partial && !unsure) return;
  std::string need = format("{} needs all {} threads of its {}", callee(call), site.threads,
                            std::max(site.scope, Level::cta));
  Span guard = active.guard_of(partial ? whole : agreeing);
  if (!guard) {
    throw CompileError(format("{}, but a CTA of {} threads does not split into whole {}s", need,
                              site.cta_threads, site.scope))
        .help("guard the call so that only whole groups reach it, or use a smaller scope");
  }
  throw CompileError(format("{}, but the guard on line {} {} the group", need, guard.line,
                            partial ? "splits" : "may split"))
      .help(partial ? "move the call out of that guard, or use a smaller scope"
                    : "move the call out of that guard; or, if the whole group always agrees on "
                      "it, pass assume_uniform=True");
}

// Each thread does only its share of a region, so the rest of one that others do not name is lost.
void check_regions_agree(const Call& call, const Site& site) {
  if ((site.active.groups(site.scope) & site.active.disagreeing).none()) return;
  if (call.option("assume_uniform").flag() || call.allows(Allowance::regions_by_thread)) return;
  throw CompileError(
      format("{} shares out its regions, but its threads may name different ones", callee(call)))
      .help(
          "use a smaller scope, or src_rows= or dst_rows=; or, if the whole group always names "
          "the same regions, pass assume_uniform=True");
}

OrReason<Lowering> ask(const Variant& variant, const Call& call, const Site& site) {
  check_group_is_whole(call, site, variant.external);
  if (variant.external) return variant.plan(call, site);
  if (site.scope < Level::cta) return decline("does not span a cluster");
  check_regions_agree(call, site);
  for (const auto& [key, value] : call.ir().options) {
    if (!has(variant.options, key) && !has(common_options(call), key) && call.option(key)) {
      return decline("does not take {}=", key);
    }
  }
  return variant.plan(call, site);
}

}  // namespace

Lowering choose(const Call& call, const Site& site, const Variants& variants, Choice& choice) {
  Candidates candidates;
  for (const Variant& variant : variants) {
    if (variant.op == call.op()) candidates.push_back(&variant);
  }
  if (candidates.empty()) {
    throw CompileError(format("Tx.{} has no variant for CUDA", call.op()))
        .help("write it as a loop, or add a variant with warpsmith.tile.register_dispatch");
  }
  check_options(call, candidates);
  for (const Variant* variant : named_or_automatic(call, candidates)) {
    OrReason<Lowering> lowering = ask(*variant, call, site);
    if (lowering) {
      choice.variant = variant->name;
      choice.detail = lowering->detail;
      choice.warning = lowering->warning;
      choice.apart = lowering->apart;
      choice.has_usual_path = lowering->has_usual_path;
      for (analysis::Apart& pair : choice.apart) {
        pair.reason = format("{} on line {} would overwrite what it has yet to read: pass a copy",
                             callee(call), choice.span.line);
      }
      if (choice.warning.empty() && !variant->external && call.option("vec_len"))
        choice.warning = "it ignores vec_len=, and moves the widest vectors that it can";
      return *lowering;
    }
    choice.declined.emplace_back(variant->name, lowering.refusal().reason);
  }
  CompileError error(format("cannot lower {} for {}", callee(call), site.target));
  for (const auto& [name, reason] : choice.declined) error.notes.push_back(name + ": " + reason);
  throw std::move(error).help(
      call.option("dispatch")
          ? "meet that condition, or leave out dispatch="
          : "change the regions, layouts or scope to meet one variant's condition");
}

}  // namespace ws::tile
