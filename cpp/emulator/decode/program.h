// One kernel and all that it uses, decoded and ready to run.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "emulator/decode/decoder.h"
#include "emulator/decode/special_register.h"
#include "emulator/emulation_error.h"
#include "emulator/module_variables.h"

namespace ws::emulator {

// An index into `Program::code`.
using Pc = uint32_t;

struct alignas(64) Instruction {
  // How it treats registers that an asynchronous instruction is still using.
  enum class Role : uint8_t {
    ordinary,
    copy,   // A `mov` from `reads[0]` to `writes[0]`, which the assembler turns into a renaming.
    wgmma,  // Checks its own registers.
  };

  // How doubt about its operands reaches its results.
  enum class Flow : uint8_t {
    // It does not: a doubtful operand is reported. The instruction itself follows its `data`.
    stops,
    // The rest compute each lane's results from that lane's operands.
    bits,     // Each bit of a result depends on a few bits of the operands.
    carries,  // And on all lower bits.
    halves,   // Each half depends on that half of every operand.
    packs,    // The high half depends on the first operand, and the low half on the second.
    whole,
  };

  struct Read {
    enum class Use : uint8_t { operand, address, data };

    Slot slot = 0;
    uint8_t bits = 0;
    Use use = Use::operand;
  };

  // The slots of `reads` and `writes`, padded to lengths at which no loop is mispredicted. It
  // leaves out the results whose doubts the instruction sets.
  struct FewSlots {
    std::array<Slot, 4> reads;
    std::array<Slot, 2> writes;
  };

  // These three are all that most instructions need, and share a cache line.
  Execute run;
  // If they fit.
  std::optional<FewSlots> few_slots;
  // Lanewise, and with no guard.
  bool is_simple = false;
  // As in its `Mnemonic`.
  std::string_view mnemonic;
  std::optional<Predicate> guard;
  // Lanes wait for the rest of their warp, and then all 32 must run it, or all that are left.
  bool gathers = false;
  bool needs_whole_warp = false;
  Role role = Role::ordinary;
  Flow flow = Flow::stops;
  // It sets the doubts of its results.
  bool carries_data = false;
  // A load that may be from shared or tensor memory.
  bool loads_on_chip = false;
  // A store to local memory or to a parameter of a call.
  bool stores_private = false;
  bool stores_global = false;
  // A volatile, relaxed or atomic access.
  bool is_strong = false;
  // A strong read that a loop repeats until it finds what it waits for.
  bool spins = false;
  // A strong read or a test of an mbarrier, after which the thread goes on whatever it found.
  bool result_is_ignored = false;
  // A volatile load or store, of this space.
  std::optional<Space> volatile_space;
  // A volatile load of a flag that threads signal each other by.
  bool reads_flag = false;
  // The floating-point type of the result that it rounds.
  std::optional<Type> rounds_to;
  // Of a `bra`.
  std::optional<Pc> target;
  // Of a guarded `bra` that only chooses which arithmetic runs: where that arithmetic ends.
  std::optional<Pc> selects_until;
  // The branch of that kind whose paths meet here.
  std::optional<Pc> joins;
  std::vector<Read> reads;
  std::vector<Slot> writes;
};

struct Register {
  std::string name;
  // 0 for a slot that is not a register.
  uint8_t bits = 0;
  // The instruction that rounded its value, if one did.
  std::optional<Pc> rounded_at;
};

// An argument or result of a call: a register, or a `.param` variable that `slot` points at.
struct CallValue {
  Slot slot = 0;
  uint32_t bytes = 0;
  bool in_memory = false;
};

struct Routine {
  std::string name;
  Pc start = 0;
  std::vector<CallValue> parameters;
  std::vector<CallValue> results;
  // Local memory for its `.local` and `.param` variables.
  uint32_t frame_bytes = 0;
  uint32_t frame_alignment = 16;
  // Slots that hold an address in the frame, each with its offset.
  std::vector<std::pair<Slot, uint64_t>> frame_addresses;
  // What a recursive call must save.
  std::vector<Slot> registers;
};

// A named range of shared memory or of the kernel's parameters.
struct Extent {
  std::string name;
  uint32_t offset = 0;
  uint32_t bytes = 0;
};

struct SharedVariable {
  std::string name;
  uint32_t bytes = 0;
  uint32_t alignment = 1;
  // The assembler lays variables out in the order of their declarations.
  uintptr_t declared_at = 0;
};

// A slot that holds a shared address, which depends on the device and on the block's rank.
struct SharedAddress {
  Slot slot = 0;
  // An index into `Program::shared_variables`; none for dynamic shared memory.
  std::optional<size_t> variable;
  uint64_t offset = 0;
};

struct Program {
  int sm = 0;
  std::string target;
  std::vector<Instruction> code;
  // For each instruction.
  std::vector<Place> places;
  // The kernel comes first.
  std::vector<Routine> routines;
  // The others, by their addresses.
  std::map<uint64_t, uint32_t> routine_at;

  Slot slots = 0;
  // For each slot.
  std::vector<Register> registers;
  std::vector<std::pair<Slot, uint64_t>> constants;
  std::vector<std::pair<Slot, SpecialRegister>> special_registers;
  std::vector<SharedAddress> shared_addresses;

  std::vector<Extent> parameters;
  std::vector<ModuleVariable> variables;
  std::vector<SharedVariable> shared_variables;
  // Its size comes with each launch.
  SharedVariable dynamic_shared{"dynamic shared memory", 0, 16};

  // What it has instructions for.
  bool uses_reserved_shared = false;
  bool fills_shared_asynchronously = false;
  bool loads_tensor_memory = false;
  bool has_relaxed_cluster_barrier = false;
  // A strong access that may be to global memory, so that the order of its blocks can matter.
  bool blocks_communicate = false;
  // It reads a clock, or takes over other clusters, and so can tell which clusters ran before it.
  bool observes_schedule = false;
  bool awaits_grids = false;
  bool loads_volatile_data = false;

  std::optional<Dim3> required_block;
  std::optional<Dim3> largest_block;
  std::optional<Dim3> required_cluster;
  // For each thread. Unless the kernel's directives fix it, the assembler drops `setmaxnreg`.
  std::optional<int> registers_at_entry;
};

inline constexpr Slot kMaxSlots = 1 << 18;
inline constexpr uint32_t kMaxLocalBytes = 512 << 10;

constexpr uint64_t warps_in(const Dim3& block) {
  return (volume(block) + kWarpSize - 1) / kWarpSize;
}

Program load_program(std::string_view ptx, std::string_view entry, const Numbering& numbering = {});

}  // namespace ws::emulator
