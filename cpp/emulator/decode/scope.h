#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "emulator/decode/program.h"
#include "emulator/syntax/module.h"

namespace ws::emulator {

// Where `_` goes, with room for a `.b128`; and the condition code.
inline constexpr Slot kSinkSlot = 0;
inline constexpr Slot kCarrySlot = 2;

// What a name in an operand stands for.
struct Symbol {
  // Holds the register's value, or the variable's or function's address.
  Slot slot = 0;
  int bits = 64;
  bool is_register = false;
  // Where a variable really lives: a device function's `.param` variables are local.
  std::optional<Space> space;
  uint64_t bytes = 0;
};

// Resolves names while a program is decoded. Registers get slots, variables get memory and
// functions get a routine on first use, so what a kernel never names costs nothing.
// Every failure is an `unsupported` `Fault`.
class Scope {
 public:
  Scope(const Module& module, Program& program, Numbering numbering)
      : module_(&module), program_(&program), numbering_(std::move(numbering)) {
    new_slots(kCarrySlot + 1);
  }

  Program& program() const { return *program_; }

  // The index of a function's routine, which the loader will come to decode.
  uint32_t routine(const Function& function);
  // The function of each routine so far.
  const std::vector<const Function*>& functions() const { return functions_; }
  const Function* find_function(std::string_view name) const;

  // Starts on a routine, whose code begins at the current end of the program.
  void enter_routine(uint32_t routine);
  void enter_block(uint32_t block) { block_ = block; }
  // Gives a variable its memory, on first use. See `positions_`.
  uint64_t position_of(const Variable& variable);
  void initialize_variables();

  // `offset` is added to an address; a register must not have one.
  Symbol symbol(std::string_view name, uint64_t offset = 0);
  CallValue call_value(std::string_view name);
  Slot constant(uint64_t bits);
  Pc label(std::string_view name) const;
  std::vector<Pc> branch_targets(std::string_view name) const;

 private:
  Slot new_slots(int count);
  Routine& current() { return program_->routines[routine_]; }
  const Function& function() const { return *functions_[routine_]; }
  template <class Value>
  const Value* find_in_blocks(ByName<Value> LexicalBlock::* table, std::string_view name) const;
  const Variable* find_variable(std::string_view name) const;

  Symbol register_symbol(const Variable& variable, std::string_view name);
  Symbol variable_symbol(const Variable& variable, uint64_t offset);
  uint64_t place_in_frame(const Variable& variable);
  uint64_t list_shared(const Variable& variable);
  uint64_t place_static(const Variable& variable);
  void place_kernel_parameters();
  uint64_t number_of(Area area, std::string_view name);
  uint64_t address_of(const Function& function);
  uint64_t initial_value(const Operand& value, Type type);

  const Module* module_;
  Program* program_;
  Numbering numbering_;
  std::map<Area, std::map<size_t, uint64_t>> own_numbers_;
  std::vector<const Function*> functions_;
  std::map<const Function*, uint32_t> routines_;
  uint32_t routine_ = 0;
  uint32_t block_ = 0;

  std::map<std::pair<const Variable*, std::string_view>, Slot> registers_;
  std::map<std::pair<const Variable*, uint64_t>, Slot> addresses_;
  std::map<std::string_view, Slot> special_registers_;
  std::map<uint64_t, Slot> constants_;

  // An address, an offset into the frame, or the index of a shared variable.
  std::map<const Variable*, uint64_t> positions_;
  // Each with its index in `Program::variables`.
  std::vector<std::pair<const Variable*, size_t>> uninitialized_;
  uint64_t static_bytes_ = 0;
  uint64_t shared_bytes_ = 0;
};

// The bits of a literal as a value of `type`.
uint64_t encode_literal(const Operand& literal, Type type);

}  // namespace ws::emulator
