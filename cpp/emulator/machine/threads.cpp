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
      : setup_(setup), launch_(launch), machines_(threads), taken_(threads) {}

  Outcome run() {
    std::vector<std::future<void>> helpers;
    try {
      start(helpers);
      work(0, launch_.poll);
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

  std::vector<std::unique_ptr<Machine>> take_machines() {
    std::erase(machines_, nullptr);
    return std::move(machines_);
  }

 private:
  void start(std::vector<std::future<void>>& helpers) {
    try {
      for (size_t i = 1; i < machines_.size(); ++i) {
        helpers.push_back(std::async(std::launch::async, [this, i] { work(i, {}); }));
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
    }
  }

  // Neighbouring clusters use the same pages, so each thread has a stretch of the grid to itself,
  // and helps with the others' only when that is done.
  std::pair<uint64_t, uint64_t> take_clusters(size_t thread) {
    constexpr uint64_t kBatchesPerStretch = 64;
    uint64_t stretch = (setup_.clusters + taken_.size() - 1) / taken_.size();
    uint64_t batch = stretch / kBatchesPerStretch + 1;
    for (size_t i = 0; i < taken_.size(); ++i) {
      size_t owner = (thread + i) % taken_.size();
      uint64_t first = owner * stretch + taken_[owner].fetch_add(batch);
      uint64_t end = std::min((owner + 1) * stretch, setup_.clusters);
      if (first < end) return {first, std::min(first + batch, end)};
    }
    return {0, 0};
  }

  void work(size_t thread, const std::function<void()>& poll) {
    std::unique_ptr<Machine>& machine = machines_[thread];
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
      for (uint64_t last = 0; outcome_ == Outcome::done;) {
        auto [first, end] = take_clusters(thread);
        if (first == end) break;
        // Clusters that run out of order must keep apart, just as those of two threads must.
        if (first < std::exchange(last, end)) machine->global.claim_as(claims_.add_share());
        machine->unstarted = {first, end};
        run_grid(*machine);
        check();
      }
    } catch (const Tracking::Restart&) {
      stop(Outcome::restart);
    } catch (const NeedsOrder&) {
      stop(Outcome::needs_order);
    }
    machine->host = {};
    if (outcome_ == Outcome::done) machine->global.finish();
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
  // How many clusters of each thread's stretch.
  std::vector<std::atomic<uint64_t>> taken_;
  std::atomic<Outcome> outcome_ = Outcome::done;
};

}  // namespace

std::vector<std::unique_ptr<Machine>> run_on_threads(Setup& setup, const Launch& launch) {
  uint64_t threads = threads_for(setup, launch);
  if (threads < 2) return {};
  while (true) {
    Team team(setup, launch, threads);
    Team::Outcome outcome = team.run();
    if (outcome == Team::Outcome::done) return team.take_machines();
    team.undo_writes();
    setup.tracking.restart();
    if (outcome == Team::Outcome::needs_order) return {};
  }
}

}  // namespace ws::emulator
