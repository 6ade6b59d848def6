#include "ptx/enumerate.h"

#include <algorithm>
#include <set>

#include "support/text.h"

namespace ws::ptx {
namespace {

int last_slot(const Condition& condition) {
  int last = -1;
  for (const Condition::Term& term : condition.terms) {
    for (auto [slot, bits] : term.picks) last = std::max(last, slot);
  }
  return last;
}

// Fills slots from left to right, testing each rule as soon as its slots are filled: ld alone has
// four million fillings, and twenty thousand legal ones.
class Search {
 public:
  Search(const Entry& entry, const Rule* to_break)
      : entry_(entry), to_break_(to_break), due_(entry.slots.size() + 1) {
    for (const Rule& rule : entry.rules) {
      int last = std::max(last_slot(rule.when), rule.unless ? last_slot(*rule.unless) : -1);
      due_[last + 1].push_back(&rule);
    }
    fill_from(0);
  }

  std::vector<Picks> found;

 private:
  void fill_from(size_t index) {
    for (const Rule* rule : due_[index]) {
      if (rule->refuses(picks_) != (rule == to_break_)) return;
    }
    if (index == entry_.slots.size()) {
      found.push_back(picks_);
      return;
    }
    const Slot& slot = entry_.slots[index];
    for (size_t pick = slot.optional ? 0 : 1; pick <= slot.choices.size(); ++pick) {
      picks_[index] = uint8_t(pick);
      fill_from(index + 1);
    }
  }

  const Entry& entry_;
  const Rule* to_break_;
  std::vector<std::vector<const Rule*>> due_;
  Picks picks_{};
};

// Every list that takes one item from each axis. The first takes the first of each.
template <class Item>
std::vector<std::vector<Item>> product(const std::vector<std::vector<Item>>& axes) {
  std::vector<std::vector<Item>> lists(1);
  for (const std::vector<Item>& axis : axes) {
    std::vector<std::vector<Item>> longer;
    for (const std::vector<Item>& list : lists) {
      for (const Item& item : axis) longer.emplace_back(list).push_back(item);
    }
    lists = std::move(longer);
  }
  return lists;
}

std::vector<std::vector<std::string>> immediate_combos(const Form& form) {
  std::vector<std::vector<std::string>> axes;
  for (const Place* place : passed_immediates(form)) axes.push_back(example_immediates(*place));
  return product(axes);
}

std::string operand_types(const Form& form) {
  return join(form.places, ",", [](const Place& place) {
    if (!place.present) return std::string();
    if (place.is_address()) return to_text(place.address_dtype());
    return place.kind() == Parameter::Kind::imm ? to_text(place.values) : std::string(place.type);
  });
}

int sinkable_lanes(const Form& form) {
  int count = 0;
  for (const Place& place : form.places) count += place.parameter->sinkable ? place.lanes : 0;
  return count;
}

}  // namespace

std::vector<Picks> variants(const Entry& entry) { return Search(entry, nullptr).found; }

Floor common_floor(const Entry& entry) {
  Floor floor;
  for (const Picks& picks : variants(entry)) floor = floor & entry.floor(picks);
  return floor;
}

Floor least_floor(const Entry& entry) {
  Floor least{{}, {INT32_MAX}};
  for (const Picks& picks : variants(entry)) {
    Floor floor = entry.floor(picks);
    least = {least.targets | floor.targets, std::min(least.isa, floor.isa)};
  }
  return least;
}

std::vector<std::vector<DType>> dtype_combos(const Form& form) {
  std::vector<std::vector<DType>> axes;
  for (const Place& place : form.places) {
    if (place.kind() != Parameter::Kind::reg) continue;
    axes.push_back(place.present ? place.dtypes : std::vector{place.dtypes.front()});
  }
  return product(axes);
}

std::vector<Instance> covering_instances(const Entry& entry) {
  std::vector<Instance> instances;
  std::set<std::string> seen_types;
  std::set<int> seen_sinks;
  for (const Picks& picks : variants(entry)) {
    Form form(entry, picks);
    std::vector<DType> defaults = default_dtypes(form);
    std::vector<std::vector<std::string>> immediates = immediate_combos(form);
    const std::vector<std::string>& usual = immediates.front();
    instances.push_back({picks, {defaults, false, usual}});
    if (seen_types.insert(operand_types(form)).second) {
      for (const std::vector<DType>& combo : dtype_combos(form)) {
        if (combo != defaults) instances.push_back({picks, {combo, false, usual}});
        instances.push_back({picks, {combo, true, usual}});
      }
      for (const std::vector<std::string>& combo : immediates) {
        if (combo != usual) instances.push_back({picks, {defaults, false, combo}});
      }
    }
    if (!seen_sinks.insert(sinkable_lanes(form)).second) continue;
    for (const std::vector<std::string>& sinks : sink_patterns(form)) {
      instances.push_back({picks, {defaults, false, usual, sinks}});
    }
  }
  return instances;
}

std::vector<Picks> refused_only_by(const Entry& entry, const Rule& rule) {
  return Search(entry, &rule).found;
}

std::vector<Target> targets_below(const Form& form) {
  TargetSet enforced = TargetSet::all();
  for (const Need& need : form.entry->needs) {
    if (!need.lax && need.when.holds(form.picks)) enforced = enforced & need.floor.targets;
  }
  const std::vector<Target>& all = all_targets();
  auto lowest = std::ranges::find(all, enforced.floors().front());
  auto later = std::find_if(lowest, all.end(), [&](Target target) {
    return target.features == Target::Features::specific && !enforced.contains(target);
  });
  std::vector<Target> below;
  if (lowest != all.begin()) below.push_back(lowest[-1]);
  if (later != all.end()) below.push_back(*later);
  return below;
}

std::vector<const Rule*> rules_in_force(const Entry& entry) {
  std::vector<const Rule*> rules;
  for (const Rule& rule : entry.rules) {
    if (!refused_only_by(entry, rule).empty()) rules.push_back(&rule);
  }
  return rules;
}

}  // namespace ws::ptx
