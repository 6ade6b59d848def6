#include "emulator/machine/cluster_queue.h"

#include <algorithm>
#include <cstddef>
#include <numeric>

namespace ws::emulator {

uint64_t ClusterQueue::open_wave(uint64_t size) {
  if (wave_.empty()) {
    wave_.resize(std::min(size, end_ - next_));
    std::iota(wave_.rbegin(), wave_.rend(), next_);
    next_ += wave_.size();
  }
  return wave_.size();
}

uint64_t ClusterQueue::take_from_wave(uint64_t position) {
  uint64_t index = wave_[position];
  wave_.erase(wave_.begin() + ptrdiff_t(position));
  return index;
}

}  // namespace ws::emulator
