#include "ptx/specialization.h"

#include <algorithm>

#include "support/error.h"

namespace ws::ptx {
namespace {

template <class... Values>
[[noreturn]] void refuse(const Form& form, std::string_view pattern, const Values&... values) {
  throw CompileError(format("{}: {}", form.opcode(), format(pattern, values...)));
}

void check_dtypes(const Form& form, const std::vector<DType>& given) {
  std::vector<const Place*> places = form.places_of(Parameter::Kind::reg);
  if (given.size() != places.size())
    refuse(form, "takes {} dtypes, not {}", places.size(), given.size());
  for (size_t i = 0; i < given.size(); ++i) {
    if (std::ranges::count(places[i]->dtypes, given[i]) > 0) continue;
    refuse(form, "operand '{}' cannot have dtype {}", places[i]->parameter->name, given[i]);
  }
}

void check_immediates(const Form& form, const std::vector<std::string>& given) {
  std::vector<const Place*> places = passed_immediates(form);
  if (given.size() != places.size()) {
    refuse(form, "takes {} immediates, not {}", places.size(), given.size());
  }
  for (size_t i = 0; i < given.size(); ++i) {
    if (places[i]->values.contains(given[i])) continue;
    refuse(form, "operand '{}' must be {}, got {}", places[i]->parameter->name, places[i]->values,
           given[i]);
  }
}

void check_sinks(const Form& form, const std::vector<std::string>& given) {
  auto is_given = [&](const auto& pattern) { return std::ranges::is_permutation(pattern, given); };
  if (std::ranges::none_of(sink_patterns(form), is_given)) {
    refuse(form, "cannot sink all of {}", join(given, ", "));
  }
}

void check_offset(const Form& form, int number) {
  std::vector<const Place*> places = form.places_of(Parameter::Kind::addr);
  if (size_t(number) >= places.size()) refuse(form, "has no address number {}", number);
  const Parameter& address = *places[number]->parameter;
  if (!address.takes_offset()) refuse(form, "operand '{}' takes no offset", address.name);
}

}  // namespace

void Specialization::check(const Form& form) const {
  if (!dtypes.empty()) check_dtypes(form, dtypes);
  if (!immediates.empty()) check_immediates(form, immediates);
  if (!sinks.empty()) check_sinks(form, sinks);
  for (auto [number, bytes] : offsets) check_offset(form, number);
  if (preserve_dst && !predicated) refuse(form, "only a predicated helper preserves destinations");
}

std::vector<const Place*> passed_immediates(const Form& form) {
  std::vector<const Place*> places = form.places_of(Parameter::Kind::imm);
  std::erase_if(places, [](const Place* place) { return place->lanes == 0; });
  return places;
}

// The sinkable lanes of a form always share one position of the instruction.
std::vector<std::vector<std::string>> sink_patterns(const Form& form) {
  std::vector<std::string> lanes;
  bool has_real_partner = false;
  for (const Place& place : form.places) {
    has_real_partner =
        has_real_partner || (place.parameter->after_bar && !place.parameter->sinkable);
    for (int lane = 0; place.parameter->sinkable && lane < place.lanes; ++lane) {
      lanes.push_back(lane_name(place, lane));
    }
  }
  std::vector<std::vector<std::string>> patterns;
  unsigned all = (1U << lanes.size()) - 1;
  for (unsigned bits = 1; bits < all + (has_real_partner ? 1 : 0); ++bits) {
    patterns.emplace_back();
    for (size_t lane = 0; lane < lanes.size(); ++lane) {
      if ((bits >> lane & 1) != 0) patterns.back().push_back(lanes[lane]);
    }
  }
  return patterns;
}

std::string lane_name(const Place& place, int lane) {
  return place.parameter->name + (place.parameter->count.empty() ? "" : to_text(lane));
}

std::vector<DType> default_dtypes(const Form& form) {
  std::vector<DType> defaults;
  for (const Place& place : form.places) {
    if (place.kind() == Parameter::Kind::reg) defaults.push_back(place.dtypes.front());
  }
  return defaults;
}

std::vector<std::string> example_immediates(const Place& place) {
  const Immediates& values = place.values;
  if (!values.listed.empty()) return values.listed;
  if (values.low == INT64_MIN) return {"0"};
  if (values.low == values.high) return {to_text(values.low)};
  return {to_text(values.low), to_text(values.high)};
}

}  // namespace ws::ptx
