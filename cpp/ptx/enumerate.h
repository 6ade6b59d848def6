// Everything that an entry allows, and samples of what it refuses: the input of certification.
#pragma once

#include <vector>

#include "ptx/helper.h"

namespace ws::ptx {

// Every legal filling of the slots.
std::vector<Picks> variants(const Entry& entry);

// What assembles all of them.
Floor common_floor(const Entry& entry);

// What every one of them needs, at the least.
Floor least_floor(const Entry& entry);

// Every choice of dtypes for the register parameters.
std::vector<std::vector<DType>> dtype_combos(const Form& form);

struct Instance {
  Picks picks;
  Specialization specialization;
};

// Helpers that cover the entry. Each variant appears with its default dtypes. The first variant
// with each list of operand types also appears with every combination of dtypes, plain and
// predicated, and with every example of its immediates; the first with each count of sinkable
// lanes appears with every pattern of sinks. Other modifiers only change the opcode's text, so the
// full product, which runs to millions, would show the assembler nothing more.
std::vector<Instance> covering_instances(const Entry& entry);

// The fillings that break `rule` and no other.
std::vector<Picks> refused_only_by(const Entry& entry, const Rule& rule);

// Targets that narrowly miss the form's floor, and that the assembler should refuse it on: the one
// before its lowest target, and the first later one that lacks it.
std::vector<Target> targets_below(const Form& form);

// The rules that refuse something in this entry. A section's others are for its siblings.
std::vector<const Rule*> rules_in_force(const Entry& entry);

}  // namespace ws::ptx
