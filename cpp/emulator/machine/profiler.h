#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "emulator/decode/program.h"
#include "emulator/profile.h"

namespace ws::emulator {

struct Machine;

// Counts what each instruction does. It hears of accesses one at a time, and takes those of one
// instruction of a warp, or of one asynchronous copy, as a request.
class Profiler {
 public:
  explicit Profiler(const Program& program);

  // `address` is generic.
  void note_access(int lane, uint64_t address, uint64_t size, bool writes) {
    heard_.push_back({lane, address, size, writes});
  }
  // Where the accesses of the next request start. Asynchronous work may run inside an instruction.
  size_t begin_request() const { return heard_.size(); }
  // Of the lanes that `reached` the instruction, `active` passed its guard.
  void end_instruction(size_t request, Pc pc, LaneMask reached, LaneMask active);
  // For work that the instruction at `pc` started.
  void end_asynchronous(size_t request, Pc pc);
  // An operand of a sparse MMA counts for half its `bits`.
  void note_mma(Pc pc, uint64_t multiplications, int bits);

  void add(const Profiler& other);
  Profile finish(const Machine& machine) const;

  struct Touch {
    int lane;
    uint64_t address;
    uint64_t size;
    bool writes;
  };

 private:
  // How an instruction's accesses reach memory. Those of barriers and MMAs are not counted.
  enum class Route : uint8_t { none, lanes, matrix_rows, atomic, bulk };

  // A bit for each sector, by the address of the first of 64.
  using Sectors = std::unordered_map<uint64_t, uint64_t>;

  static Route route_of(std::string_view mnemonic);
  void count_global(std::span<const Touch> request, Route route, Counts& counts);
  // Leaves out the bytes below the address `counted`.
  void count_sectors(const Touch& touch, uint64_t counted, Route route, Counts& counts);

  const Program* program_;
  // For each instruction.
  std::vector<Route> routes_;
  std::vector<Counts> counts_;
  std::vector<Touch> heard_;
  Sectors read_;
  Sectors written_;
};

}  // namespace ws::emulator
