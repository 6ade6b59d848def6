#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <vector>

namespace ws::emulator {

// Which of a launch's arrays need a shadow.
//
// Most arrays are only read, or only have each byte written once, and so nothing races on them. A
// run takes that for granted of an array, by its first use. If another use proves it wrong, the run
// is undone, and starts again with that array tracked. Threads may share one of these.
class Tracking {
 public:
  enum class Use : uint8_t { none, read, written_once, tracked, mistaken };

  // Thrown at the use that proves the run wrong.
  struct Restart : std::exception {};

  explicit Tracking(size_t arrays) : uses_(arrays) {}

  // Whether the array is tracked. If it is not, this use is like all before it.
  bool admit(size_t array, Use use) {
    Use known = uses_[array].load(std::memory_order_relaxed);
    if (known == Use::none && uses_[array].compare_exchange_strong(known, use)) known = use;
    if (known == Use::tracked || known == use) return known == Use::tracked;
    uses_[array] = Use::mistaken;
    throw Restart();
  }

  // Between two runs. A kernel that updates many arrays must not start again for each.
  void restart() {
    constexpr int kMaxRestarts = 4;
    if (++restarts_ == kMaxRestarts) return track_all();
    for (std::atomic<Use>& use : uses_) {
      if (use == Use::mistaken) use = Use::tracked;
    }
  }

  void track_all() {
    for (std::atomic<Use>& use : uses_) use = Use::tracked;
  }

 private:
  std::vector<std::atomic<Use>> uses_;
  int restarts_ = 0;
};

}  // namespace ws::emulator
