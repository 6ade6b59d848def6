#include "emulator/decode/scope.h"

#include <cxxabi.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "emulator/addresses.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

constexpr uint64_t kMaxParameterBytes = 32764;
constexpr uint64_t kMaxStaticBytes = uint64_t{1} << 30;
constexpr uint64_t kMaxSharedBytes = 1 << 20;

constexpr uint64_t kMaxConstants = uint64_t{1} << (32 - kConstantOffsetBits);

[[noreturn]] void refuse(const std::string& why) { throw Fault(FaultKind::unsupported, why); }

// `_ZZ4gemmE2As` is the user's `As`.
std::string source_name(std::string_view mangled) {
  std::string name(mangled);
  if (!name.starts_with("_Z")) return name;
  std::unique_ptr<char, decltype(&std::free)> demangled(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  if (demangled) name = demangled.get();
  return name.substr(name.rfind(':') + 1);
}

const Variable* find_in_ranges(const LexicalBlock& block, std::string_view name) {
  // The stem of a range may itself end in digits.
  for (size_t cut = name.find_last_not_of("0123456789") + 1; cut < name.size(); ++cut) {
    auto range = block.register_ranges.find(name.substr(0, cut));
    if (range == block.register_ranges.end()) continue;
    uint64_t index = 0;
    bool fits = std::from_chars(name.begin() + cut, name.end(), index).ec == std::errc{};
    if (fits && index < *range->second.count) return &range->second;
  }
  return nullptr;
}

}  // namespace

uint64_t encode_literal(const Operand& literal, Type type) {
  bool is_wide = bits_of(type) == 64 && type != Type::f32x2;
  switch (literal.kind) {
    case Operand::Kind::integer:
      if (type == Type::pred) return literal.value != 0 ? 1 : 0;
      if (type == Type::f32 || type == Type::f64) refuse("an integer stands where a float must");
      return literal.value;
    case Operand::Kind::f32:
      if (!is_wide) return literal.value;
      return std::bit_cast<uint64_t>(double(std::bit_cast<float>(uint32_t(literal.value))));
    case Operand::Kind::f64:
      if (is_wide) return literal.value;
      return std::bit_cast<uint32_t>(float(std::bit_cast<double>(literal.value)));
    default:
      refuse("an operand has the wrong form");
  }
}

uint32_t Scope::routine(const Function& function) {
  if (!function.has_body) refuse(format("{} is not defined in this module", function.name));
  auto [entry, is_new] = routines_.emplace(&function, functions_.size());
  if (is_new) {
    functions_.push_back(&function);
    program_->routines.push_back({.name = source_name(function.name)});
  }
  return entry->second;
}

const Function* Scope::find_function(std::string_view name) const {
  auto found = module_->functions.find(name);
  return found == module_->functions.end() || found->second.is_entry ? nullptr : &found->second;
}

void Scope::enter_routine(uint32_t routine) {
  routine_ = routine;
  block_ = 0;
  current().start = program_->code.size();
  if (function().is_entry) return place_kernel_parameters();
  for (std::string_view name : function().parameters) {
    current().parameters.push_back(call_value(name));
  }
  for (std::string_view name : function().results) current().results.push_back(call_value(name));
}

void Scope::place_kernel_parameters() {
  uint64_t end = 0;
  for (std::string_view name : function().parameters) {
    const Variable& parameter = *find_variable(name);
    uint64_t offset = align_up(end, parameter.alignment);
    end = offset + parameter.bytes;
    if (end > kMaxParameterBytes) {
      refuse(format("a kernel's parameters may take {} bytes", kMaxParameterBytes));
    }
    positions_[&parameter] = kParameters + offset;
    program_->parameters.push_back(
        {std::string(name), uint32_t(offset), uint32_t(parameter.bytes)});
  }
}

Slot Scope::new_slots(int count) {
  if (program_->slots + count > kMaxSlots) {
    refuse(format("a kernel may use {} registers and constants", kMaxSlots));
  }
  program_->registers.resize(program_->slots + count);
  return std::exchange(program_->slots, program_->slots + count);
}

Slot Scope::constant(uint64_t bits) {
  auto [entry, is_new] = constants_.emplace(bits, 0);
  if (is_new) {
    entry->second = new_slots(1);
    program_->constants.emplace_back(entry->second, bits);
  }
  return entry->second;
}

template <class Value>
const Value* Scope::find_in_blocks(ByName<Value> LexicalBlock::* table,
                                   std::string_view name) const {
  for (std::optional block = block_; block; block = function().blocks[*block].parent) {
    const ByName<Value>& names = function().blocks[*block].*table;
    if (auto found = names.find(name); found != names.end()) return &found->second;
  }
  return nullptr;
}

Pc Scope::label(std::string_view name) const {
  const uint32_t* statement = find_in_blocks(&LexicalBlock::labels, name);
  if (statement == nullptr) refuse(format("there is no label {}", name));
  return program_->routines[routine_].start + *statement;
}

std::vector<Pc> Scope::branch_targets(std::string_view name) const {
  const auto* labels = find_in_blocks(&LexicalBlock::branch_targets, name);
  if (labels == nullptr) refuse(format("there is no list of targets {}", name));
  std::vector<Pc> targets;
  for (std::string_view target : *labels) targets.push_back(label(target));
  return targets;
}

const Variable* Scope::find_variable(std::string_view name) const {
  for (std::optional index = block_; index; index = function().blocks[*index].parent) {
    const LexicalBlock& block = function().blocks[*index];
    auto found = block.variables.find(name);
    if (found != block.variables.end()) return &found->second;
    if (const Variable* range = find_in_ranges(block, name)) return range;
  }
  auto found = module_->variables.find(name);
  return found == module_->variables.end() ? nullptr : &found->second;
}

Symbol Scope::symbol(std::string_view name, uint64_t offset) {
  const Variable* variable = find_variable(name);
  if (variable != nullptr && variable->space) return variable_symbol(*variable, offset);
  if (offset != 0) refuse(format("{} cannot take an offset here", name));
  if (variable != nullptr) return register_symbol(*variable, name);
  if (const Function* function = find_function(name)) {
    return {.slot = constant(address_of(*function))};
  }
  auto special = find_special_register(name);
  if (!special) refuse(format("{} is not declared, nor a special register that is emulated", name));
  auto [entry, is_new] = special_registers_.emplace(name, 0);
  if (is_new) {
    entry->second = new_slots(1);
    program_->special_registers.emplace_back(entry->second, *special);
    program_->uses_reserved_shared |= name.starts_with("%reserved_smem");
  }
  return {.slot = entry->second, .bits = 32};
}

CallValue Scope::call_value(std::string_view name) {
  Symbol found = symbol(name);
  if (found.is_register) return {found.slot, uint32_t(found.bytes), false};
  if (found.space != Space::local) refuse(format("{} cannot be passed in a call", name));
  return {found.slot, uint32_t(found.bytes), true};
}

Symbol Scope::register_symbol(const Variable& variable, std::string_view name) {
  int bits = bits_of(variable.type);
  auto [entry, is_new] = registers_.emplace(std::pair(&variable, name), 0);
  if (is_new) {
    int count = bits > 64 ? 2 : 1;
    entry->second = new_slots(count);
    // Generated code names a register `$acc` after its variable, where `%acc` might clash.
    std::string shown(name.substr(name.starts_with('$') ? 1 : 0));
    for (Slot slot = entry->second; slot < entry->second + count; ++slot) {
      current().registers.push_back(slot);
      program_->registers[slot] = {shown, uint8_t(bits / count)};
    }
  }
  return {.slot = entry->second, .bits = bits, .is_register = true, .bytes = variable.bytes};
}

Symbol Scope::variable_symbol(const Variable& variable, uint64_t offset) {
  uint64_t position = position_of(variable);
  Symbol symbol{.space = variable.space, .bytes = variable.bytes};
  if (area_of(position) != Area::arrays) {
    symbol.slot = constant(position + offset);
    return symbol;
  }
  bool is_shared = variable.space == Space::shared || variable.space == Space::cluster;
  if (!is_shared) symbol.space = Space::local;
  auto [entry, is_new] = addresses_.emplace(std::pair(&variable, offset), 0);
  if (is_new) entry->second = new_slots(1);
  symbol.slot = entry->second;
  if (is_new && is_shared) {
    program_->shared_addresses.push_back(
        {symbol.slot, variable.is_extern ? std::nullopt : std::optional(position), offset});
  } else if (is_new) {
    current().frame_addresses.emplace_back(symbol.slot, position + offset);
    current().registers.push_back(symbol.slot);
  }
  return symbol;
}

uint64_t Scope::position_of(const Variable& variable) {
  if (auto known = positions_.find(&variable); known != positions_.end()) return known->second;
  switch (*variable.space) {
    case Space::local:
    case Space::param:
      return positions_[&variable] = place_in_frame(variable);
    case Space::shared:
    case Space::cluster:
      return positions_[&variable] = list_shared(variable);
    default:
      return positions_[&variable] = place_static(variable);
  }
}

uint64_t Scope::place_in_frame(const Variable& variable) {
  uint64_t offset = align_up(current().frame_bytes, variable.alignment);
  if (offset + variable.bytes > kMaxLocalBytes) {
    refuse(format("a thread may have {} bytes of local memory", kMaxLocalBytes));
  }
  current().frame_bytes = offset + variable.bytes;
  current().frame_alignment = std::max(current().frame_alignment, variable.alignment);
  return offset;
}

uint64_t Scope::list_shared(const Variable& variable) {
  if (variable.is_extern) {
    SharedVariable& dynamic = program_->dynamic_shared;
    dynamic.alignment = std::max(dynamic.alignment, variable.alignment);
    dynamic.name = source_name(variable.name);
    return 0;
  }
  shared_bytes_ += variable.bytes + variable.alignment;
  if (shared_bytes_ > kMaxSharedBytes) refuse("its shared variables fit on no GPU");
  program_->shared_variables.push_back({source_name(variable.name), uint32_t(variable.bytes),
                                        variable.alignment,
                                        reinterpret_cast<uintptr_t>(variable.name.data())});
  return program_->shared_variables.size() - 1;
}

uint64_t Scope::place_static(const Variable& variable) {
  if (variable.is_extern) refuse(format("{} is not defined in this module", variable.name));
  bool is_constant = variable.space == Space::constant;
  uint64_t window = number_of(is_constant ? Area::constants : Area::globals, variable.name);
  static_bytes_ += variable.bytes;
  uint64_t most = is_constant ? kMaxConstants : kWindowsPerArea;
  if (static_bytes_ > kMaxStaticBytes || window >= most) {
    refuse(format("there may be {} variables, and a kernel's may take {} bytes", most,
                  kMaxStaticBytes));
  }
  uint64_t address = is_constant ? constant_address(window) : window_middle(Area::globals, window);
  uninitialized_.emplace_back(&variable, program_->variables.size());
  program_->variables.push_back({source_name(variable.name), address, variable.bytes});
  return address;
}

uint64_t Scope::number_of(Area area, std::string_view name) {
  size_t position = name.data() - module_->text.data();
  if (numbering_) return numbering_(area, position);
  std::map<size_t, uint64_t>& numbers = own_numbers_[area];
  return numbers.emplace(position, numbers.size()).first->second;
}

uint64_t Scope::address_of(const Function& function) {
  uint64_t address = area_base(Area::functions) + 1 + number_of(Area::functions, function.name);
  program_->routine_at[address] = routine(function);
  return address;
}

uint64_t Scope::initial_value(const Operand& value, Type type) {
  if (value.kind != Operand::Kind::name) return encode_literal(value, type);
  if (const Function* function = find_function(value.name)) {
    return address_of(*function);
  }
  auto found = module_->variables.find(value.name);
  if (found == module_->variables.end()) refuse(format("{} is not declared", value.name));
  return position_of(found->second) + value.value;
}

void Scope::initialize_variables() {
  // One variable's value may name another, which then joins the list.
  while (!uninitialized_.empty()) {
    const auto [declared, index] = uninitialized_.back();
    const Variable& variable = *declared;
    uninitialized_.pop_back();
    size_t stride = (bits_of(variable.type) + 7) / 8;
    std::vector<std::byte> initial(variable.initializer.size() * stride);
    for (size_t i = 0; i < variable.initializer.size(); ++i) {
      uint64_t bits = initial_value(variable.initializer[i], variable.type);
      std::memcpy(&initial[i * stride], &bits, std::min(stride, sizeof bits));
    }
    program_->variables[index].initial = std::move(initial);
  }
}

}  // namespace ws::emulator
