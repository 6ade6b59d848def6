#pragma once

#include "emulator/launch.h"

namespace ws::bindings {

// Sends a launch's printf to `sys.stdout` and its warnings to `warnings`, and lets Ctrl-C stop it.
// The launch may then run without the GIL.
void connect_to_python(emulator::Launch& launch);

}  // namespace ws::bindings
