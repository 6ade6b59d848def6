#include "emulator/decode/data_flow.h"

#include <algorithm>

#include "support/text.h"

namespace ws::emulator {
namespace {

using Flow = Instruction::Flow;
using Use = Instruction::Read::Use;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

Flow flow_of(const Instruction& instruction, const std::vector<std::string_view>& modifiers) {
  std::string_view name = instruction.mnemonic;
  auto has = [&](auto test) { return std::any_of(modifiers.begin(), modifiers.end(), test); };
  if (is_one_of(name, {"mov", "and", "or", "xor", "not", "lop3", "shl", "shr", "shf", "prmt", "bfe",
                       "bfi", "brev", "szext", "selp", "clusterlaunchcontrol.query_cancel"})) {
    return Flow::bits;
  }
  auto pairs = std::ranges::count_if(modifiers, [](auto m) { return m.ends_with("x2"); });
  if (pairs == 1 && name == "cvt") return Flow::packs;
  if (pairs != 0) return name == "setp" ? Flow::whole : Flow::halves;
  bool is_plain_integer = !has([](std::string_view modifier) {
    auto type = parse_type(modifier);
    return type ? is_float(*type) : !is_one_of(modifier, {"lo", "wide"});
  });
  if (is_plain_integer && name == "cvt") return Flow::bits;
  return is_plain_integer && is_one_of(name, {"add", "sub", "mul", "mad", "neg"}) ? Flow::carries
                                                                                  : Flow::whole;
}

void trace_rounding(Program& program) {
  for (Pc pc = 0; pc < program.code.size(); ++pc) {
    const Instruction& instruction = program.code[pc];
    std::optional<Pc> rounded_at;
    if (instruction.rounds_to) rounded_at = pc;
    bool only_resizes = instruction.mnemonic == "cvt" && instruction.flow == Flow::bits;
    if (only_resizes || is_one_of(instruction.mnemonic, {"mov", "selp", "shfl"})) {
      for (const auto& read : instruction.reads) {
        if (!rounded_at) rounded_at = program.registers[read.slot].rounded_at;
      }
    }
    if (!rounded_at) continue;
    for (Slot slot : instruction.writes) program.registers[slot].rounded_at = rounded_at;
  }
}

// Where a value may end up. What goes to local memory or to a caller is lost sight of, and is taken
// to reach a guard.
enum class Sink : uint8_t {
  guard,
  // The data that is stored.
  store,
  // Anything but arithmetic, and the same without the data that is stored to global memory.
  effect,
  decision,
};

bool takes(Sink sink, const Instruction& instruction, const Instruction::Read& read) {
  switch (sink) {
    case Sink::guard:
      return instruction.stores_private || instruction.mnemonic == "brx.idx";
    case Sink::store:
      return is_one_of(instruction.mnemonic, {"st", "red", "atom"}) && !instruction.stores_private;
    default:
      return instruction.flow == Flow::stops &&
             (sink == Sink::effect || !instruction.stores_global || read.use == Use::address);
  }
}

// The registers whose values reach the sink in this code.
std::vector<bool> registers_reaching(Sink sink, const Program& program,
                                     std::span<const Instruction> code) {
  std::vector<bool> reaches(program.slots);
  for (bool grew = true; std::exchange(grew, false);) {
    auto mark = [&](Slot slot) {
      grew |= !reaches[slot];
      reaches[slot] = true;
    };
    for (auto instruction = code.rbegin(); instruction != code.rend(); ++instruction) {
      if (sink != Sink::store && instruction->guard) mark(instruction->guard->slot);
      bool passes_on =
          std::ranges::any_of(instruction->writes, [&](Slot slot) { return reaches[slot]; });
      for (const auto& read : instruction->reads) {
        if (read.use == Use::address && sink <= Sink::store) continue;
        if (passes_on || takes(sink, *instruction, read)) mark(read.slot);
      }
    }
  }
  return reaches;
}

bool is_volatile_load(const Instruction& instruction) {
  return instruction.volatile_space && !instruction.writes.empty();
}

bool is_strong_read(const Instruction& instruction) {
  return instruction.is_strong && !instruction.writes.empty();
}

bool loads_into(const Instruction& load, const std::vector<bool>& registers) {
  return std::ranges::any_of(load.writes, [&](Slot slot) { return registers[slot]; });
}

// Adds the loads by which this loop reads one address again and again, to branch on what it finds.
void add_spinning_loads(const Program& program, Pc first, Pc last, std::vector<Pc>& spinning) {
  auto body = std::span(program.code).subspan(first, last - first + 1);
  if (std::ranges::none_of(body, is_strong_read)) return;
  std::vector<bool> varies(program.slots);
  for (const Instruction& instruction : body) {
    for (Slot slot : instruction.writes) varies[slot] = true;
  }
  auto is_varying = [&](const Instruction::Read& read) { return varies[read.slot]; };
  for (const Instruction& instruction : body) {
    if (instruction.flow == Flow::stops || std::ranges::any_of(instruction.reads, is_varying)) {
      continue;
    }
    for (Slot slot : instruction.writes) varies[slot] = false;
  }
  std::vector<bool> steers = registers_reaching(Sink::guard, program, body);
  for (Pc pc = first; pc <= last; ++pc) {
    const Instruction& load = program.code[pc];
    if (is_strong_read(load) && loads_into(load, steers) &&
        std::ranges::none_of(load.reads, is_varying)) {
      spinning.push_back(pc);
    }
  }
}

// Whether a load is a spinning one, or its first turn ahead of the loop.
bool is_turn_of(const Program& program, Pc pc, Pc spinning) {
  const Instruction &load = program.code[pc], &spin = program.code[spinning];
  const Place &place = program.places[pc], &spin_place = program.places[spinning];
  return load.writes == spin.writes ||
         std::ranges::equal(load.reads, spin.reads, {}, &Instruction::Read::slot,
                            &Instruction::Read::slot) ||
         (place.line != 0 && place.line == spin_place.line && place.file == spin_place.file);
}

// Sets `Instruction::spins`, and gives the reads that are in their loops.
std::vector<Pc> find_spins(Program& program) {
  std::vector<Pc> spinning;
  for (Pc pc = 0; pc < program.code.size(); ++pc) {
    const std::optional<Pc>& target = program.code[pc].target;
    if (target && *target <= pc) add_spinning_loads(program, *target, pc, spinning);
  }
  for (Pc pc = 0; pc < program.code.size(); ++pc) {
    Instruction& read = program.code[pc];
    read.spins =
        is_strong_read(read) && std::ranges::any_of(spinning, [&](Pc spin) {
          return program.code[spin].mnemonic == read.mnemonic && is_turn_of(program, pc, spin);
        });
  }
  return spinning;
}

// A flag is branched on. So is some data, but a flag's value is stored only if a loop has waited
// for it. In shared memory, where searches and maxima branch on data, it takes such a loop to show
// that the kernel has flags at all.
void find_flags(Program& program, std::vector<Pc> spinning) {
  if (std::ranges::none_of(program.code, is_volatile_load)) return;
  std::erase_if(spinning, [&](Pc pc) { return !is_volatile_load(program.code[pc]); });
  std::vector<bool> steers = registers_reaching(Sink::guard, program, program.code);
  std::vector<bool> stored = registers_reaching(Sink::store, program, program.code);
  for (Pc pc = 0; pc < program.code.size(); ++pc) {
    Instruction& load = program.code[pc];
    if (!is_volatile_load(load)) continue;
    bool spins =
        std::ranges::any_of(spinning, [&](Pc spin) { return is_turn_of(program, pc, spin); });
    bool only_steers =
        !loads_into(load, stored) && (!spinning.empty() || load.volatile_space != Space::shared);
    load.reads_flag = loads_into(load, steers) && (spins || only_steers);
    program.loads_volatile_data |= !load.reads_flag;
  }
}

bool is_mbarrier_test(const Instruction& instruction) {
  return is_one_of(instruction.mnemonic, {"mbarrier.try_wait", "mbarrier.test_wait"});
}

// A ticket may go to other threads through global memory. The result of a test does not.
void find_ignored_results(Program& program) {
  auto passes_registers = [](const Routine& routine) {
    return !std::ranges::all_of(routine.parameters, &CallValue::in_memory) ||
           !std::ranges::all_of(routine.results, &CallValue::in_memory);
  };
  // Registers that are passed to or from a routine are not among any instruction's reads.
  if (std::any_of(program.routines.begin() + 1, program.routines.end(), passes_registers)) return;
  auto find = [&](bool (*is_of_sort)(const Instruction&), Sink sink) {
    if (std::ranges::none_of(program.code, is_of_sort)) return;
    std::vector<bool> used = registers_reaching(sink, program, program.code);
    for (Instruction& instruction : program.code) {
      if (is_of_sort(instruction)) instruction.result_is_ignored = !loads_into(instruction, used);
    }
  };
  find([](const Instruction& instruction) { return instruction.is_strong; }, Sink::effect);
  find(is_mbarrier_test, Sink::decision);
}

struct Selection {
  Pc end, join;
};

// Where the paths of a guarded branch end and meet, if up to there they hold only arithmetic that
// leaves the guard alone, and no other branch leads into them. `sources` has the first and last
// branch to each instruction.
std::optional<Selection> selection_at(const Program& program, Pc branch,
                                      const std::vector<std::pair<Pc, Pc>>& sources) {
  constexpr Pc kLongest = 256;
  Slot guard = program.code[branch].guard->slot;
  Pc target = *program.code[branch].target, end = target, last_source = branch;
  for (Pc pc = branch + 1; pc - branch <= kLongest && pc < sources.size(); ++pc) {
    const Instruction& instruction = program.code[pc];
    if (sources[pc].first < branch) break;
    last_source = std::max(last_source, sources[pc].second);
    if (pc == end && last_source < end) return Selection{end, end};
    if (pc == end) break;
    if (target <= branch && instruction.target) {
      // The join lies earlier in the code, and only these two branches may lead to it.
      bool is_shut = target != 0 && only_moves_on(program.code[target - 1]) &&
                     !program.code[target - 1].guard && sources[target] == std::pair(branch, pc);
      if (is_shut && !instruction.guard && last_source == branch) return Selection{pc, target};
      break;
    }
    if (instruction.target && *instruction.target > pc) {
      end = std::max(end, *instruction.target);
    } else if (instruction.flow == Flow::stops || std::ranges::count(instruction.writes, guard)) {
      break;
    }
  }
  return std::nullopt;
}

// The special cases of a logarithm are such branches.
void find_selections(Program& program) {
  std::vector<std::pair<Pc, Pc>> sources(program.code.size(), {~Pc{0}, 0});
  for (Pc pc = 0; pc < program.code.size(); ++pc) {
    const Instruction& instruction = program.code[pc];
    if (instruction.mnemonic == "brx.idx") return;
    if (!instruction.target || *instruction.target >= sources.size()) continue;
    auto& [first, last] = sources[*instruction.target];
    first = std::min(first, pc);
    last = pc;
  }
  for (Pc pc = 0; pc < program.code.size(); ++pc) {
    Instruction& branch = program.code[pc];
    if (!branch.target || !branch.guard) continue;
    if (std::optional<Selection> selection = selection_at(program, pc, sources)) {
      branch.selects_until = selection->end;
      program.code[selection->join].joins = pc;
      program.code[selection->join].is_simple = false;
    }
  }
}

}  // namespace

void classify_lanewise(Instruction& instruction, std::string_view opcode) {
  auto modifiers = split(opcode.substr(instruction.mnemonic.size()), '.');
  instruction.flow = flow_of(instruction, modifiers);
  if (!is_one_of(instruction.mnemonic,
                 {"add", "sub", "mul", "fma", "div", "rcp", "sqrt", "rsqrt", "lg2", "cvt"})) {
    return;
  }
  for (std::string_view modifier : modifiers) {
    std::optional<Type> type = parse_type(modifier);
    if (!type) continue;
    if (is_float(*type)) instruction.rounds_to = type;
    return;
  }
}

bool leads_on_to(const Program& program, Pc from, Pc to) {
  if (to <= from) return false;
  std::vector<bool> reached(to - from + 1);
  reached[0] = true;
  for (Pc pc = from; pc < to; ++pc) {
    if (!reached[pc - from]) continue;
    const Instruction& instruction = program.code[pc];
    const std::optional<Pc>& target = instruction.target;
    if (target && *target > pc && *target <= to) reached[*target - from] = true;
    if (instruction.guard || !only_moves_on(instruction)) reached[pc + 1 - from] = true;
  }
  return reached.back();
}

bool only_moves_on(const Instruction& instruction) {
  return is_one_of(instruction.mnemonic, {"bra", "brx.idx", "ret", "exit"});
}

void trace_data_flow(Program& program) {
  trace_rounding(program);
  find_flags(program, find_spins(program));
  find_ignored_results(program);
  find_selections(program);
}

}  // namespace ws::emulator
