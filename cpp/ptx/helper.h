// The CUDA function that holds one instruction.
#pragma once

#include <string>
#include <vector>

#include "ptx/specialization.h"

namespace ws::ptx {

struct HelperParameter {
  std::string type;
  std::string name;
  bool written = false;  // Passed by reference.
};

struct Helper {
  std::string name;
  std::vector<HelperParameter> parameters;
  std::string source;
};

// Throws CompileError if the form does not allow the specialization.
Helper make_helper(const Form& form, const Specialization& specialization);

}  // namespace ws::ptx
