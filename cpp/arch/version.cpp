#include "arch/version.h"

#include "support/text.h"

namespace ws {
namespace {

// CUDA 13.x brings PTX ISA 9.x (`ptxas --list-version` of 13.0, 13.4 and 13.5).
constexpr int kMajorGap = 4;

}  // namespace

std::string to_text(Version version) { return format("{}.{}", version.major, version.minor); }

Version isa_of_cuda(Version cuda) { return {cuda.major - kMajorGap, cuda.minor}; }

Version cuda_of_isa(Version isa) { return {isa.major + kMajorGap, isa.minor}; }

}  // namespace ws
