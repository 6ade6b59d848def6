#include "ptx/describe.h"

#include <algorithm>

#include "ptx/enumerate.h"
#include "support/text.h"

namespace ws::ptx {
namespace {

// Joins the texts of the parameters, leaving out those whose text is empty.
std::string operand_list(const Entry& entry, const std::vector<std::string>& texts,
                         bool mark_optional) {
  std::string list;
  for (size_t index = 0; index < texts.size(); ++index) {
    const Parameter& parameter = entry.parameters[index];
    if (texts[index].empty()) continue;
    std::string item = list.empty() ? " " : parameter.after_bar ? "|" : ", ";
    item += (parameter.opens_bracket ? "[" : "") + texts[index];
    if (parameter.closes_bracket) item += ']';
    list += mark_optional && !parameter.present.terms.empty() ? format("{{}}", item) : item;
  }
  return list;
}

std::string place_text(const Place& place) {
  const Parameter& parameter = *place.parameter;
  if (!place.present) return "";
  if (place.lanes == 0) return parameter.literal;
  if (place.is_address()) return format("{}: {}", parameter.name, place.space);
  if (place.kind() == Parameter::Kind::imm) return format("{}: constant", parameter.name);
  std::string type = place.is_predicate() ? "pred" : to_text(place.dtypes.front());
  if (parameter.count.empty()) return format("{}: {}", parameter.name, type);
  return format("{{}: {} x {}}", parameter.name, place.lanes, type);
}

void add_new(std::vector<std::string>& list, std::string item) {
  if (std::ranges::count(list, item) == 0) list.push_back(std::move(item));
}

// What one parameter is, over all the forms of its entry.
std::string parameter_line(const std::vector<Form>& forms, size_t index) {
  const Parameter& parameter = *forms.front().places[index].parameter;
  std::vector<std::string> kinds;
  int fewest = INT32_MAX;
  int most = 0;
  for (const Form& form : forms) {
    const Place& place = form.places[index];
    if (place.lanes == 0) continue;
    fewest = std::min(fewest, place.lanes);
    most = std::max(most, place.lanes);
    add_new(kinds, place.is_address()                     ? std::string(place.space)
                   : place.kind() == Parameter::Kind::imm ? to_text(place.values)
                                                          : format(".{}", place.type));
  }
  if (kinds.empty()) return "";
  std::string role = parameter.written ? (parameter.read ? "reads and writes" : "writes") : "reads";
  if (parameter.kind == Parameter::Kind::imm) role = "constant,";
  if (forms.front().places[index].is_address()) role = "address,";
  if (!parameter.count.empty()) {
    role += fewest == most ? format(" {} x", most) : format(" {} to {} x", fewest, most);
  }
  std::string line = format("{}: {} {}", parameter.name, role, join(kinds, " | "));
  if (parameter.sinkable) line += ", or T.ptx.SINK";
  if (!parameter.present.terms.empty()) line += ", with " + parameter.present.text;
  return line;
}

std::string laxness(bool lax) { return lax ? " (the assembler is laxer)" : ""; }

}  // namespace

std::string syntax_line(const Entry& entry) {
  std::string opcode = entry.mnemonic;
  for (const Slot& slot : entry.slots) {
    std::string word = "." + (slot.choices.size() == 1 ? slot.choices.front() : slot.name);
    opcode += slot.optional ? format("{{}}", word) : word;
  }
  std::vector<std::string> names;
  for (const Parameter& parameter : entry.parameters) {
    if (!parameter.present.is_possible()) {
      names.emplace_back();
    } else {
      names.push_back(parameter.literal + parameter.name + (parameter.count.empty() ? "" : "..."));
    }
  }
  return opcode + operand_list(entry, names, true);
}

std::string syntax_line(const Form& form) {
  std::vector<std::string> texts(form.places.size());
  std::ranges::transform(form.places, texts.begin(), place_text);
  return form.opcode() + operand_list(*form.entry, texts, false);
}

std::string choices_line(const Slot& slot) {
  return format(".{} = .{}", slot.name, join(slot.choices, " ."));
}

std::vector<std::string> describe(const Entry& entry) {
  std::vector<std::string> lines{syntax_line(entry)};
  for (const Slot& slot : entry.slots) {
    if (slot.choices.size() > 1) lines.push_back(choices_line(slot));
  }
  std::vector<Form> forms;
  for (const Picks& picks : variants(entry)) forms.emplace_back(entry, picks);
  for (size_t index = 0; index < entry.parameters.size(); ++index) {
    if (std::string line = parameter_line(forms, index); !line.empty()) lines.push_back(line);
  }
  for (const Rule* rule : rules_in_force(entry)) {
    add_new(lines, "rule: " + replace_all(rule->why, "$", "") + laxness(rule->lax));
  }
  Floor least = least_floor(entry);
  lines.push_back(format("needs {}", least));
  for (const Need& need : entry.needs) {
    auto applies = [&](const Form& form) { return need.when.holds(form.picks); };
    Floor raised = least & need.floor;
    bool raises = raised.targets != least.targets || raised.isa != least.isa;
    if (!raises || std::ranges::none_of(forms, applies)) continue;
    lines.push_back(format("with {}: needs {}{}", need.when.text, raised, laxness(need.lax)));
  }
  return lines;
}

}  // namespace ws::ptx
