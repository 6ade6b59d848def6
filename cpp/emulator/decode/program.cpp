#include "emulator/decode/program.h"

#include <algorithm>
#include <charconv>

#include "emulator/addresses.h"
#include "emulator/decode/data_flow.h"
#include "emulator/decode/scope.h"
#include "emulator/instructions/instruction_set.h"
#include "support/error.h"

namespace ws::emulator {
namespace {

// On one line, and without the hundred registers of an accumulator.
std::string abbreviate(std::string_view statement) {
  constexpr size_t kLongest = 120;
  std::string text;
  for (char c : statement) {
    bool is_blank = c == ' ' || c == '\t' || c == '\n' || c == '\r';
    if (is_blank && text.ends_with(' ')) continue;
    if (text.size() == kLongest) return text + "...";
    text += is_blank ? ' ' : c;
  }
  return text;
}

// NVRTC puts its working directory before a name such as Python's `<stdin>`.
std::string without_made_up_folder(const std::string& path) {
  size_t name = path.rfind("/<");
  return name != std::string::npos && path.ends_with('>') ? path.substr(name + 1) : path;
}

Place place_of(const Module& module, const Statement& statement) {
  Place place{.ptx_line = statement.ptx_line, .instruction = abbreviate(statement.text)};
  auto file = module.files.find(statement.source.file);
  if (file != module.files.end() && statement.source.line != 0) {
    place.file = without_made_up_folder(file->second);
    place.line = statement.source.line;
  }
  return place;
}

std::optional<Instruction::FewSlots> few_slots_of(const Instruction& instruction, Scope& scope) {
  Instruction::FewSlots few;
  if (instruction.reads.size() > few.reads.size() ||
      instruction.writes.size() > few.writes.size()) {
    return std::nullopt;
  }
  few.reads.fill(instruction.reads.empty() ? scope.constant(0) : instruction.reads[0].slot);
  std::ranges::transform(instruction.reads, few.reads.begin(), &Instruction::Read::slot);
  few.writes.fill(kSinkSlot);
  if (!instruction.carries_data) std::ranges::copy(instruction.writes, few.writes.begin());
  return few;
}

Instruction decode(const Statement& statement, Scope& scope) {
  const Mnemonic* mnemonic = find_mnemonic(statement.opcode);
  if (mnemonic == nullptr) throw Fault(FaultKind::unsupported, "it is not emulated");
  Instruction instruction{.mnemonic = mnemonic->name};
  if (mnemonic->name.starts_with("wgmma")) instruction.role = Instruction::Role::wgmma;
  scope.enter_block(statement.block);
  Decoder decoder(statement, mnemonic->name, scope, instruction);
  instruction.run = mnemonic->decode(decoder);
  decoder.finish();
  if (mnemonic->is_lanewise) classify_lanewise(instruction, statement.opcode);
  instruction.is_simple = mnemonic->is_lanewise && !instruction.guard;
  instruction.few_slots = few_slots_of(instruction, scope);
  return instruction;
}

void append(const Module& module, const Statement& statement, Scope& scope, Program& program) {
  program.places.push_back(place_of(module, statement));
  try {
    program.code.push_back(decode(statement, scope));
  } catch (const Fault& fault) {
    throw EmulationError(fault.kind, format("cannot run {}: {}", statement.opcode, fault.what()),
                         program.places.back());
  }
}

void load_routine(const Module& module, uint32_t index, Scope& scope, Program& program) {
  const Function& function = *scope.functions()[index];
  try {
    scope.enter_routine(index);
    for (const Statement& statement : function.statements) {
      append(module, statement, scope, program);
    }
    append(module, {.opcode = "ret", .ptx_line = function.ptx_line, .text = "ret"}, scope, program);
    scope.initialize_variables();
  } catch (const Fault& fault) {
    throw EmulationError(fault.kind, format("cannot run {}: {}", function.name, fault.what()),
                         {.ptx_line = function.ptx_line});
  }
}

const Function& find_entry(const Module& module, std::string_view name) {
  std::vector<std::string_view> entries;
  for (const auto& [candidate, function] : module.functions) {
    if (!function.is_entry || !function.has_body) continue;
    if (candidate == name) return function;
    entries.push_back(candidate);
  }
  std::sort(entries.begin(), entries.end());
  throw ArgumentError(format("the PTX has no entry {}; it has {}", c_string(name),
                             entries.empty() ? "none" : join(entries, ", ")));
}

std::optional<Dim3> directive(const Function& function, std::string_view name) {
  auto found = function.directives.find(name);
  return found == function.directives.end() ? std::nullopt : std::optional(found->second);
}

// The assembler gives a kernel that has `setmaxnreg` all that its directives allow.
std::optional<int> registers_at_entry(const Function& kernel, const std::optional<Dim3>& block) {
  constexpr uint64_t kRegistersPerSm = 64 << 10;
  constexpr uint64_t kGranule = 8;
  auto most = directive(kernel, ".maxnreg");
  auto blocks = directive(kernel, ".minnctapersm");
  uint64_t threads = block && blocks ? warps_in(*block) * kWarpSize * (*blocks)[0] : 0;
  if (!most && threads == 0) return std::nullopt;
  uint64_t count = kMaxRegistersPerThread;
  if (most) count = std::min<uint64_t>(count, (*most)[0]);
  if (threads != 0) count = std::min(count, kRegistersPerSm / threads / kGranule * kGranule);
  return align_up(count, kGranule);
}

}  // namespace

Program load_program(std::string_view ptx, std::string_view entry, const Numbering& numbering) {
  Module module = parse_module(ptx);
  const Function& kernel = find_entry(module, entry);
  Program program{.target = std::string(module.target),
                  .required_block = directive(kernel, ".reqntid"),
                  .largest_block = directive(kernel, ".maxntid"),
                  .required_cluster = directive(kernel, ".reqnctapercluster")};
  program.registers_at_entry = registers_at_entry(
      kernel, program.required_block ? program.required_block : program.largest_block);
  std::string_view number = module.target.substr(module.target.find('_') + 1);
  std::from_chars(number.begin(), number.end(), program.sm);

  Scope scope(module, program, numbering);
  scope.routine(kernel);
  // Decoding a routine adds those that it calls.
  for (uint32_t index = 0; index < scope.functions().size(); ++index) {
    load_routine(module, index, scope, program);
  }
  trace_data_flow(program);
  return program;
}

std::vector<ModuleVariable> load_variable(std::string_view ptx, std::string_view name,
                                          const Numbering& numbering) {
  Module module = parse_module(ptx);
  auto found = module.variables.find(name);
  if (found == module.variables.end() ||
      (found->second.space != Space::global && found->second.space != Space::constant)) {
    throw ArgumentError(format("the PTX has no .global or .const variable {}", c_string(name)));
  }
  Program program;
  Scope scope(module, program, numbering);
  try {
    scope.position_of(found->second);
    scope.initialize_variables();
  } catch (const Fault& fault) {
    throw EmulationError(fault.kind, format("cannot load {}: {}", name, fault.what()),
                         {.ptx_line = found->second.ptx_line});
  }
  return std::move(program.variables);
}

}  // namespace ws::emulator
