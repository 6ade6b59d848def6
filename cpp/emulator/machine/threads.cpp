#include "emulator/machine/threads.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <system_error>
#include <thread>

#include "emulator/machine/claims.h"
#include "emulator/machine/scheduler.h"

namespace ws::emulator {
namespace {

uint64_t usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::thread::hardware_concurrency();
}

uint64_t threads_for(const Setup& setup, const Launch& launch) {
  constexpr uint64_t kMaxThreads = 64;
  if (setup.program.blocks_communicate || setup.program.observes_schedule) return 1;
  return std::min({launch.threads != 0 ? launch.threads : usable_cores(), kMaxThreads,
                   setup.clusters, setup.clusters_in_memory});
}

// One attempt at the grid.
class Team {
 public:
  enum class Outcome : uint8_t { done, restart, needs_order };

  Team(Setup& setup, const Launch& launch, uint64_t threads)
      : setup_(setup), launch_(launch), machines_(threads) {}

  Outcome run() {
    std::vector<std::future<void>> helpers;
    try {
      start(helpers);
      work(machines_[0], launch_.poll);
      for (std::future<void>& helper : helpers) {
        while (helper.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
          if (launch_.poll) launch_.poll();
        }
        helper.get();
      }
    } catch (...) {
      // The futures wait for their threads as they go.
      outcome_ = Outcome::needs_order;
      throw;
    }
    return outcome_;
  }

  void undo_writes() {
    for (const auto& machine : machines_) {
      if (machine != nullptr) machine->global.undo_writes();
    }
  }

  std::unique_ptr<Machine> merge() {
    std::unique_ptr<Machine> all = std::move(machines_[0]);
    for (const auto& other : machines_) {
      if (other == nullptr) continue;
      all->global.add_accesses_of(other->global);
      all->follows_earlier_launches |= other->follows_earlier_launches;
      if (all->profiler) all->profiler->add(*other->profiler);
    }
    return all;
  }

 private:
  void start(std::vector<std::future<void>>& helpers) {
    try {
      for (size_t i = 1; i < machines_.size(); ++i) {
        helpers.push_back(std::async(std::launch::async, [this, i] { work(machines_[i], {}); }));
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
    }
  }

  // Neighbouring clusters use the same pages, so the shares are long until the grid nears its end.
  ClusterQueue take_share() {
    uint64_t first = next_, last = 0;
    do {
      uint64_t left = setup_.clusters - first;
      last = first + std::min(left, left / (4 * machines_.size()) + 1);
    } while (!next_.compare_exchange_weak(first, last));
    return {first, last};
  }

  void work(std::unique_ptr<Machine>& machine, const std::function<void()>& poll) {
    const RecyclingScope recycling;
    machine = std::make_unique<Machine>(setup_, launch_, nullptr, &claims_);
    auto check = [&] {
      if (!machine->findings.empty() || !machine->late_writes.empty()) throw NeedsOrder();
    };
    machine->host.print = [](std::string_view) { throw NeedsOrder(); };
    machine->host.warn = [](const Note&) { throw NeedsOrder(); };
    machine->host.poll = [&] {
      if (poll) poll();
      check();
      if (outcome_ != Outcome::done) throw NeedsOrder();
    };
    try {
      while (outcome_ == Outcome::done && !(machine->unstarted = take_share()).empty()) {
        run_grid(*machine);
        check();
      }
    } catch (const Tracking::Restart&) {
      stop(Outcome::restart);
    } catch (const NeedsOrder&) {
      stop(Outcome::needs_order);
    }
    machine->host = {};
    machine->global.end_checks();
  }

  // The first reason stands.
  void stop(Outcome reason) {
    Outcome running = Outcome::done;
    outcome_.compare_exchange_strong(running, reason);
  }

  Setup& setup_;
  const Launch& launch_;
  Claims claims_;
  std::vector<std::unique_ptr<Machine>> machines_;
  std::atomic<uint64_t> next_ = 0;
  std::atomic<Outcome> outcome_ = Outcome::done;
};

}  // namespace

std::unique_ptr<Machine> run_on_threads(Setup& setup, const Launch& launch) {
  uint64_t threads = threads_for(setup, launch);
  if (threads < 2) return nullptr;
  while (true) {
    Team team(setup, launch, threads);
    Team::Outcome outcome = team.run();
    if (outcome == Team::Outcome::done) return team.merge();
    team.undo_writes();
    setup.tracking.restart();
    if (outcome == Team::Outcome::needs_order) return nullptr;
  }
}

}  // namespace ws::emulator
