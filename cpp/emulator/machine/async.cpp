#include "emulator/machine/async.h"

#include <algorithm>

#include "emulator/machine/reports.h"

namespace ws::emulator {
namespace {

// Every warp gets a turn in each round, so even the least delay lets a missing wait show.
constexpr uint64_t kLeastDelay = 3;
constexpr uint64_t kDelaySpread = 40;

}  // namespace

Origin::Origin(WarpState& state, LaneMask lanes, unsigned flags)
    : state(&state), issue(current_access(state, lanes)), clocks(state.ordering.release(lanes)) {
  issue.flags = flags | Access::asynchronous;
}

void Origin::perform(Actor actor, LaneMask lanes, Time time, const AsyncWork& work) const {
  Accessor accessor(*state);
  accessor.observer.access = {actor, lanes, time, issue.pc, issue.flags};
  accessor.observer.know(clocks);
  AsyncAccess memory(accessor);
  std::optional<Profiler>& profiler = state->machine.profiler;
  size_t request = profiler ? profiler->begin_request() : 0;
  try {
    work(memory);
  } catch (const Fault& fault) {
    throw blame(state->machine, issue, fault);
  }
  if (profiler) profiler->end_asynchronous(request, as_issued(state->machine, issue).pc);
}

void AsyncAccess::act_as(int lane) { accessor_->observer.access.lanes = lane_bit(lane); }

AsyncAccess::Data AsyncAccess::read(Space space, uint64_t address, size_t size) {
  Location location = accessor_->locate(space, address, size, 1, false);
  return {{location.data, size}, accessor_->read(location, size)};
}

std::span<const std::byte> AsyncAccess::read_surely(Space space, uint64_t address, size_t size) {
  Location location = accessor_->locate(space, address, size, 1, false);
  accessor_->read_surely(location, size,
                         location.owner == nullptr ? "copies it" : "stores it to global memory");
  return {location.data, size};
}

void AsyncAccess::write(Space space, uint64_t address, std::span<const std::byte> bytes,
                        ByteDoubts doubts) {
  Location location = accessor_->locate(space, address, bytes.size(), 1, true);
  // Every lane of a warp may issue the same bulk store.
  bool may_repeat =
      location.owner == nullptr && std::equal(bytes.begin(), bytes.end(), location.data);
  accessor_->write(location, bytes.size(), doubts, may_repeat);
  std::copy(bytes.begin(), bytes.end(), location.data);
}

std::span<std::byte> AsyncAccess::update(Space space, uint64_t address, size_t size,
                                         ByteDoubts doubts) {
  Access& access = accessor_->observer.access;
  unsigned flags = access.flags;
  access.flags |= Access::strong;
  Location location = accessor_->locate(space, address, size, 1, true);
  ByteDoubts old = accessor_->update(location, size);
  if (!old.empty() || !doubts.empty()) {
    std::vector<Doubt> both(old.begin(), old.end());
    both.resize(size);
    for (size_t i = 0; i < doubts.size(); ++i) both[i] |= doubts[i];
    accessor_->set_doubts(location, size, both);
  }
  access.flags = flags;
  return {location.data, size};
}

void run_later(Cluster& cluster, std::function<void()> event) {
  Machine& machine = cluster.machine;
  cluster.events.emplace(machine.round + kLeastDelay + machine.random(kDelaySpread),
                         std::move(event));
}

void issue_in_order(WarpState& state, AsyncQueue& queue, std::function<void()> operation) {
  queue.issue(std::move(operation));
  run_later(state.block.cluster, [&queue, number = queue.issued()] { queue.run_until(number); });
}

LaneTimes finish_groups(AsyncQueue& queue, LaneMask lanes, uint64_t pending) {
  LaneTimes due = queue.due(lanes, pending);
  queue.run_until(*std::max_element(due.begin(), due.end()));
  return due;
}

void learn_completion(WarpState& state, LaneMask lanes, Actor unit, const LaneTimes& times) {
  if (!state.machine.launch.check) return;
  VectorClocks completed;
  completed.seen.raise(unit, times);
  state.ordering.acquire(lanes, completed);
}

}  // namespace ws::emulator
