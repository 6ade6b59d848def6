// Puts faults into words: who, at which line, in which buffer.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "emulator/check/shadow.h"
#include "emulator/decode/program.h"
#include "emulator/emulation_error.h"

namespace ws::emulator {

struct Block;
struct Machine;

// A byte of global or shared memory, as the user knows it.
struct NamedByte {
  // Empty if the address is near no buffer.
  std::string buffer;
  int64_t offset = 0;
  uint64_t buffer_bytes = 0;
  // The same byte in the other views that hold it.
  std::vector<NamedByte> aliases;
};

// "byte 12 of `As`".
std::string to_text(const NamedByte& byte);

// `address` is generic.
NamedByte name_byte(Machine& machine, uint64_t address);
NamedByte name_shared_byte(Machine& machine, uint32_t offset);

// Undoes what `Machine::issuers` describes.
Access as_issued(const Machine& machine, Access access);

// "thread (3, 0, 0) of block (1, 0, 0)", or "the wgmma of thread ...".
std::string describe_actor(const Machine& machine, const Access& access);

// An error that says "<who made the access> <deed>", at the access's instruction.
EmulationError blame(const Machine& machine, FaultKind kind, const Access& access,
                     const std::string& deed);
EmulationError blame(const Machine& machine, const Access& access, const Fault& fault);

// `fault` arose in the warp's current instruction.
EmulationError blame(WarpState& state, const Fault& fault);
// The warp's current instruction as an access by `lanes`.
Access current_access(const WarpState& state, LaneMask lanes);

// "<who made the access> <deed>", as another party to an error.
Note note_on(const Machine& machine, const Access& access, const std::string& deed);
// "reads", "writes" or "updates".
std::string_view verb_of(const Access& access);

EmulationError conflict_error(const Machine& machine, const Access& access,
                              const Conflict& conflict, const NamedByte& byte);
// For memory that is not addressed by the byte.
EmulationError conflict_error(const Machine& machine, const Access& access,
                              const Conflict& conflict, const std::string& where,
                              const std::string& buffer);
// Tells the user, once for each source line, without stopping the kernel.
void warn_once(Machine& machine, const Access& access, const std::string& message);
// For the warp's current instruction: a finding under `check="strict"`, and else a warning.
void warn_unless_strict(WarpState& state, FaultKind kind, const std::string& deed,
                        const std::string& help);
void report_exited_block(Block& owner, const Access& access, uint32_t offset);

// Lists who waits for what, starting from `cause`.
EmulationError stuck_error(Machine& machine, FaultKind kind, const std::string& cause);

}  // namespace ws::emulator
