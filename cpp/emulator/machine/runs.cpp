#include "emulator/machine/runs.h"

#include <algorithm>

#include "emulator/machine/scheduler.h"
#include "emulator/machine/threads.h"

namespace ws::emulator {
namespace {

// Runs are repeatable, so each passes on only the output that no run before it has.
class Output {
 public:
  explicit Output(const Launch& launch) : launch_(launch) {}

  // `machine` must not run once this is gone.
  void connect(Machine& machine) {
    made_ = 0;
    machine.host.print = [this](std::string_view text) { pass_on(launch_.print, text); };
    machine.host.warn = [this](const Note& note) { pass_on(launch_.warn, note); };
  }

 private:
  template <class Sink, class Item>
  void pass_on(const Sink& sink, const Item& item) {
    if (++made_ <= passed_on_) return;
    passed_on_ = made_;
    if (sink) sink(item);
  }

  const Launch& launch_;
  uint64_t made_ = 0;
  uint64_t passed_on_ = 0;
};

std::unique_ptr<Machine> run_in_order(Setup& setup, const Launch& launch, bool is_quiet) {
  if (!launch.check) setup.tracking.track_all();
  Output output(launch);
  while (true) {
    auto machine = std::make_unique<Machine>(setup, launch, nullptr, nullptr);
    if (!is_quiet) output.connect(*machine);
    try {
      run_grid(*machine);
      return machine;
    } catch (const Tracking::Restart&) {
      machine->global.undo_writes();
      setup.tracking.restart();
    }
  }
}

// Runs the grid, and once more if a write came after a load that it races with.
std::unique_ptr<Machine> run_with_replay(Setup& setup, const Launch& launch, bool is_quiet) {
  auto machine = run_in_order(setup, launch, is_quiet);
  if (machine->late_writes.empty()) return machine;
  machine->global.undo_writes();
  setup.tracking.track_all();
  LateWrites late_writes = std::move(machine->late_writes);
  auto replay = std::make_unique<Machine>(setup, launch, &late_writes, nullptr);
  // A late write may be named in a report before the replay has issued it.
  replay->issuers = std::move(machine->issuers);
  replay->issuer_sites = std::move(machine->issuer_sites);
  machine.reset();
  run_grid(*replay);
  replay->known_late_writes = nullptr;
  return replay;
}

// `lenient` holds the launch of the machine, if that had to be another.
std::unique_ptr<Machine> run_alone(Setup& setup, const Launch& launch,
                                   std::optional<Launch>& lenient) {
  std::unique_ptr<Machine> machine = run_with_replay(setup, launch, false);
  // Most allowances add order, so only a run that has them tells which findings they excuse.
  if (launch.strict && !machine->findings.empty()) {
    machine->global.undo_writes();
    Findings strict = std::move(machine->findings);
    machine.reset();
    lenient.emplace(launch).strict = false;
    machine = run_with_replay(setup, *lenient, true);
    machine->findings.add_strict(strict);
  }
  machine->global.finish();
  return machine;
}

}  // namespace

std::optional<EmulationError> run_and_check(Setup& setup, const Launch& launch) {
  const RecyclingScope recycling;
  std::optional<Launch> lenient;
  std::vector<std::unique_ptr<Machine>> machines = run_on_threads(setup, launch);
  if (machines.empty()) machines.push_back(run_alone(setup, launch, lenient));
  if (launch.history != nullptr) {
    if (!setup.is_dependent || std::ranges::any_of(machines, &Machine::follows_earlier_launches)) {
      *launch.history = {};
    }
    launch.history->begin_launch();
  }
  Machine& first = *machines.front();
  for (const auto& machine : machines) {
    machine->global.remember_accesses(launch);
    if (first.profiler && machine.get() != &first) first.profiler->add(*machine->profiler);
  }
  if (first.profiler) launch.profiles->push_back(first.profiler->finish(first));
  return first.findings.summary();
}

}  // namespace ws::emulator
