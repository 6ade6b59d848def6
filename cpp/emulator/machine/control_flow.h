#pragma once

#include <memory>
#include <vector>

#include "emulator/decode/program.h"

namespace ws::emulator {

// Lanes of one warp that are at the same instruction.
struct Path {
  Pc pc = 0;
  LaneMask lanes = 0;
  // Set while they wait in the instruction before `pc`.
  std::unique_ptr<Wait> wait;
  // They are at an `.aligned` instruction, and the rest of the warp is not.
  bool gathering = false;
  // They went round a polling loop, and sit out the rest of this turn.
  bool yielded = false;
};

// Where each lane of a warp is. The path with the lowest pc runs, which brings lanes together
// again after a branch. A path that waits or polls gives way, so the others make progress.
class ControlFlow {
 public:
  explicit ControlFlow(LaneMask lanes);

  // Lanes that have not exited.
  LaneMask live() const { return live_; }
  // All paths, when none is running.
  const RecycledVector<Path>& paths() const { return paths_; }
  // The instruction being run or finished, and its active lanes.
  Pc pc() const { return pc_; }
  LaneMask active() const { return active_; }

  // For instructions. `lanes` are some of those running.
  void jump(LaneMask lanes, Pc target);
  void suspend(LaneMask lanes, Wait wait);
  void exit(LaneMask lanes);
  // The running lanes looked for something that another thread must change.
  void note_poll() { polled_ = true; }
  // Something that other paths wait for may have happened.
  void interrupt() { stop_at_ = 0; }

  // For the scheduler.
  void begin_turn();
  // Finishes the waits that can be finished and picks a path. False if none can run.
  bool choose_path();
  Path& running() { return running_; }
  // Whether the running path may go on without another choice being made.
  bool may_continue() const { return running_.pc < stop_at_; }
  void begin_instruction(LaneMask active) {
    pc_ = running_.pc++;
    active_ = active;
  }
  void put_back();

 private:
  void finish_waits();
  void merge_paths();

  RecycledVector<Path> paths_;
  Path running_;
  LaneMask live_;
  Pc pc_ = 0;
  LaneMask active_ = 0;
  Pc stop_at_ = 0;
  bool polled_ = false;
};

}  // namespace ws::emulator
