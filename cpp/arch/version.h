#pragma once

#include <compare>
#include <string>

namespace ws {

// A version of CUDA (and so of NVRTC), or of the PTX ISA.
struct Version {
  int major = 0;
  int minor = 0;

  auto operator<=>(const Version&) const = default;
};

std::string to_text(Version version);

// What the oldest supported NVRTC, 13.0, assembles. No floor below this is recorded anywhere.
inline constexpr Version kBaseIsa{9, 0};

// The newest PTX ISA that this version of CUDA assembles, and the inverse.
Version isa_of_cuda(Version cuda);
Version cuda_of_isa(Version isa);

}  // namespace ws
