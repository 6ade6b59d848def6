#include "emulator/instructions/rounding_noise.h"

#include <cmath>
#include <cstring>

#include "emulator/instructions/scalar/float_type.h"

namespace ws::emulator {
namespace {

// If `sum` adds a value to another lane's copy of it, the instruction that made the value.
const Instruction* step_before(const Program& program, const Instruction& sum) {
  if (sum.mnemonic != "add" || sum.reads.size() != 2) return nullptr;
  Slot own = sum.reads[0].slot, other = sum.reads[1].slot;
  const std::optional<Pc>& made_at = program.registers[own].rounded_at;
  bool is_step = own != other && made_at && made_at == program.registers[other].rounded_at;
  return is_step ? &program.code[*made_at] : nullptr;
}

// The largest finite partial sum, in any lane, of the all-reduce that `sum` ends; or 0.
double largest_partial_sum(Warp& warp, const Instruction& sum) {
  const Program& program = warp.state().machine.program;
  double largest = 0;
  const Instruction* step = step_before(program, sum);
  for (int left = 4; step != nullptr && left > 0; step = step_before(program, *step), --left) {
    auto type = parse_float_type(name_of(*step->rounds_to));
    if (!type) break;
    for (int lane : each_lane(~LaneMask{0})) {
      double value = std::fabs(type->read(warp[step->writes[0]][lane]));
      if (std::isfinite(value)) largest = std::max(largest, value);
    }
  }
  return largest;
}

bool are_close(Warp& warp, int lane, const Instruction& rounding, const FloatType& type,
               std::span<const std::byte> stored, const std::byte* old) {
  const FloatFormat& format = *type.format;
  size_t size = bits_of(type.storage) / type.count / 8;
  // A sum that cancels keeps the errors of its terms.
  double partial = largest_partial_sum(warp, rounding), terms = partial;
  if (rounding.mnemonic == "add") {
    for (const Instruction::Read& read : rounding.reads) {
      for (int part = 0; part < static_cast<int>(type.count); ++part) {
        terms = std::max(terms, std::fabs(type.read(warp[read.slot][lane], part)));
      }
    }
  }
  // A 16-bit result has mostly been summed in 32 bits, and rounded once. An all-reduce in 16 bits
  // rounds at each of its five steps.
  double steps = partial > 0 ? 5 : 2;
  double tolerance = std::ldexp(size == 2 ? steps : 256.0, -format.mantissa_bits);
  if (stored.size() % size != 0) return false;
  for (size_t at = 0; at < stored.size(); at += size) {
    uint64_t bits = 0, old_bits = 0;
    std::memcpy(&bits, &stored[at], size);
    std::memcpy(&old_bits, old + at, size);
    double value = decode(format, bits);
    double gap = std::fabs(value - decode(format, old_bits));
    if (bits != old_bits && !(gap <= tolerance * std::max(terms, std::fabs(value)))) return false;
  }
  return true;
}

}  // namespace

bool differs_by_rounding(Warp& warp, int lane, const Payload& payload, const std::byte* old) {
  const Program& program = warp.state().machine.program;
  Payload::Bytes bytes = payload.gather(warp, lane);
  size_t size = payload.size() / payload.slots().size();
  for (size_t i = 0; i < payload.slots().size(); ++i, old += size) {
    auto stored = std::span(bytes).subspan(i * size, size);
    if (std::equal(stored.begin(), stored.end(), old)) continue;
    const std::optional<Pc>& rounded_at = program.registers[payload.slots()[i]].rounded_at;
    if (!rounded_at) return false;
    const Instruction& rounding = program.code[*rounded_at];
    auto type = parse_float_type(name_of(*rounding.rounds_to));
    if (!type || !are_close(warp, lane, rounding, *type, stored, old)) return false;
  }
  return true;
}

}  // namespace ws::emulator
