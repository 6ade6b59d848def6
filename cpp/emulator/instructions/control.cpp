#include "emulator/instructions/instruction_set.h"

namespace ws::emulator {

Mnemonics control_instructions() { return {}; }

}  // namespace ws::emulator
