#pragma once

#include <cstdint>
#include <vector>

namespace ws::emulator {

// The clusters that have not started.
//
// A GPU starts clusters in the order of their indices, but those that it holds together, a wave,
// run in no order. So a wave may be taken in any order, and is used up before the next is opened.
class ClusterQueue {
 public:
  ClusterQueue(uint64_t first, uint64_t end) : end_(end), next_(first) {}

  bool empty() const { return wave_.empty() && next_ == end_; }
  uint64_t take_lowest() { return wave_.empty() ? next_++ : take_from_wave(wave_.size() - 1); }

  // Opens a wave of at most `size` if the last is used up, and says how many are left in it.
  uint64_t open_wave(uint64_t size);
  uint64_t take_from_wave(uint64_t position);

 private:
  uint64_t end_;
  // The first that has been in no wave.
  uint64_t next_;
  // The lowest comes last.
  std::vector<uint64_t> wave_;
};

}  // namespace ws::emulator
