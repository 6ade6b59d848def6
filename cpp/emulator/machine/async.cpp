#include "emulator/machine/async.h"

#include <algorithm>

#include "emulator/machine/reports.h"

namespace ws::emulator {
namespace {

// Every warp gets a turn in each round, so even the least delay lets a missing wait show.
constexpr std::uint64_t kLeastDelay = 3;
constexpr std::uint64_t kDelaySpread = 40;

}  // namespace

Origin::Origin(WarpState& state, LaneMask lanes, unsigned flags)
    : state(&state), issue(current_access(state, lanes)), knowledge(state.ordering.release(lanes)) {
  issue.flags = flags | Access::asynchronous;
}

void Origin::perform(Actor actor, LaneMask lanes, Time time, const AsyncWork& work) const {
  Accessor accessor(*state);
  accessor.observer.access = {actor, lanes, time, issue.pc, issue.flags};
  accessor.observer.know(knowledge);
  AsyncAccess memory(accessor);
  try {
    work(memory);
  } catch (const Fault& fault) {
    throw blame(state->machine, issue, fault);
  }
}

std::span<const std::byte> AsyncAccess::read(Space space, std::uint64_t address, std::size_t size) {
  const Location location = accessor_->locate(space, address, size, 1, false);
  accessor_->touch(location, size, Access::reads);
  return {location.data, size};
}

void AsyncAccess::write(Space space, std::uint64_t address, std::span<const std::byte> bytes) {
  const Location location = accessor_->locate(space, address, bytes.size(), 1, true);
  accessor_->touch(location, bytes.size(), Access::writes);
  std::copy(bytes.begin(), bytes.end(), location.data);
}

std::span<std::byte> AsyncAccess::update(Space space, std::uint64_t address, std::size_t size) {
  const Location location = accessor_->locate(space, address, size, 1, true);
  Access& access = accessor_->observer.access;
  const unsigned flags = access.flags;
  access.flags |= Access::strong;
  accessor_->touch(location, size, Access::reads | Access::writes);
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

LaneTimes finish_groups(AsyncQueue& queue, LaneMask lanes, std::uint64_t pending) {
  const LaneTimes due = queue.due(lanes, pending);
  queue.run_until(*std::max_element(due.begin(), due.end()));
  return due;
}

void learn_completion(WarpState& state, LaneMask lanes, Actor unit, const LaneTimes& times) {
  if (!state.machine.launch.check) return;
  Knowledge completed;
  completed.seen.raise(unit, times);
  state.ordering.acquire(lanes, completed);
}

}  // namespace ws::emulator
