#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/memory_operands.h"
#include "emulator/machine/mbarrier.h"
#include "emulator/machine/mbarrier_order.h"
#include "emulator/machine/reports.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

struct MbarrierModifiers {
  Space space;
  bool relaxed;
  MemoryScope scope;
};

MbarrierModifiers take_mbarrier_modifiers(Decoder& in) {
  in.type({Type::b64});
  in.accept_any({"layout::v0", "phase_type::primary", "phase_type::conditional"});
  return {in.space(), in.accept_any({"relaxed", "release", "acquire"}) == "relaxed",
          std::min(take_scope(in).value_or(MemoryScope::block), MemoryScope::cluster)};
}

// Kernels in wide use signal each other's blocks at the default scope, `.cta`. By default that is
// allowed to order what an H100 does order: loads, and shared memory that a fence has completed.

void release_to(const MbarrierRef& barrier, WarpState& state, LaneMask lanes, const Access& arrival,
                const MbarrierModifiers& modifiers) {
  Offer offer = state.ordering.offer(lanes, !modifiers.relaxed, modifiers.scope);
  if (modifiers.relaxed) {
    offer.join({state.ordering.release(lanes).as_executed(), MemoryScope::cluster});
  } else if (modifiers.scope == MemoryScope::block && &barrier.block() != &state.block) {
    const VectorClocks& all = offer[MemoryScope::block];
    VectorClocks& passed = offer[MemoryScope::cluster] = all.as_executed();
    if (!state.machine.launch.strict) {
      passed.out_of_scope = all.seen;
      passed.own_shared = all.fenced_shared;
    }
    offer.join(state.ordering.offer(lanes, false, MemoryScope::cluster));
  }
  barrier.release(state.block, arrival, offer);
  state.last_mbarrier_arrival = arrival.time;
}

void acquire_from(const MbarrierRef& barrier, WarpState& state, LaneMask lanes,
                  const MbarrierModifiers& modifiers) {
  if (!state.machine.launch.check) return;
  // A test whose result is ignored may as well have failed, unless an earlier wait rules that out.
  if (state.machine.program.code[state.flow.pc()].result_is_ignored &&
      !follows_a_wait(barrier, state, lanes)) {
    return;
  }
  check_wait(barrier, state, lanes);
  const Offer& completed = barrier->completed;
  const VectorClocks& remote = completed[MemoryScope::cluster];
  WarpOrdering& ordering = state.ordering;
  ordering.take(lanes, completed, !modifiers.relaxed, modifiers.scope);
  if (modifiers.relaxed) ordering.acquire(lanes, completed[MemoryScope::block].as_executed());
  if (remote.empty() || (!modifiers.relaxed && modifiers.scope == MemoryScope::cluster)) return;
  // A later fence may yet acquire it.
  ordering.take(lanes, completed, false, MemoryScope::cluster);
  if (modifiers.relaxed || state.machine.launch.strict) {
    return ordering.acquire(lanes, remote.as_executed());
  }
  VectorClocks passed = remote.as_shared();
  passed.out_of_scope.join(remote.seen);
  passed.signalled = remote.seen;
  ordering.acquire(lanes, passed);
}

MbarrierRef barrier_at(Warp& warp, const Address& address, int lane) {
  return {warp.state(), lane, address.space, address.of(warp, lane)};
}

Execute decode_init(Decoder& in) {
  Address address = in.address(take_mbarrier_modifiers(in).space);
  Slot count = in.source(Type::u32);
  return [=](Warp& warp, LaneMask lanes) {
    for (int lane : each_lane(lanes)) {
      MbarrierRef::initialize(warp.state(), lane, address.space, address.of(warp, lane),
                              warp[count][lane]);
    }
  };
}

Execute decode_inval(Decoder& in) {
  Address address = in.address(take_mbarrier_modifiers(in).space);
  return [=](Warp& warp, LaneMask lanes) {
    for (int lane : each_lane(lanes)) barrier_at(warp, address, lane).invalidate();
  };
}

Execute decode_transaction(Decoder& in) {
  int64_t sign = in.mnemonic() == "mbarrier.expect_tx" ? 1 : -1;
  MbarrierModifiers modifiers = take_mbarrier_modifiers(in);
  modifiers.relaxed = true;
  Address address = in.address(modifiers.space);
  Slot bytes = in.source(Type::u32);
  return [=](Warp& warp, LaneMask lanes) {
    for (int lane : each_lane(lanes)) {
      MbarrierRef barrier = barrier_at(warp, address, lane);
      // Like a relaxed arrival, a completion passes on what a fence has released.
      if (LaneMask own = LaneMask{1} << lane; sign < 0)
        release_to(barrier, warp.state(), own, current_access(warp.state(), own), modifiers);
      barrier.expect_bytes(sign * uint32_t(warp[bytes][lane]));
    }
  };
}

// An arrival's token holds the phase above the count of arrivals that were pending.
constexpr int kTokenPhaseShift = 32;

Execute decode_arrive(Decoder& in) {
  bool drops = in.mnemonic() == "mbarrier.arrive_drop";
  bool expects = in.accept("expect_tx");
  bool must_not_complete = in.accept("noComplete");
  MbarrierModifiers modifiers = take_mbarrier_modifiers(in);
  Slot token = in.next_is_address() ? 0 : in.destination();
  Address address = in.address(modifiers.space);
  bool has_number = expects || in.operands_left() != 0;
  Slot number = has_number ? in.source(Type::u32) : 0;
  return [=](Warp& warp, LaneMask lanes) {
    // Lanes that arrive on several barriers do so at once.
    Access arrival = current_access(warp.state(), lanes);
    for_each_value(warp[address.base], address.mask, lanes, [&](uint64_t, LaneMask alike) {
      MbarrierRef barrier = barrier_at(warp, address, first_lane(alike));
      release_to(barrier, warp.state(), alike, arrival, modifiers);
      for (int lane : each_lane(alike)) {
        uint32_t given = has_number ? warp[number][lane] : 1;
        uint32_t count = expects ? 1 : given;
        uint64_t phase = barrier->phase;
        warp[token][lane] = phase << kTokenPhaseShift | barrier->pending;
        if (expects) barrier.expect_bytes(given);
        if (drops) barrier->expected -= count;
        barrier.arrive(count);
        if (must_not_complete && barrier->phase != phase) {
          barrier.fail(FaultKind::trap, "completes a phase of",
                       "though its arrival is .noComplete");
        }
      }
    });
  };
}

Execute decode_pending_count(Decoder& in) {
  take_mbarrier_modifiers(in);
  Slot d = in.destination();
  Slot token = in.source(Type::b64);
  return [=](Warp& warp, LaneMask lanes) {
    for (int lane : each_lane(lanes)) warp[d][lane] = uint32_t(warp[token][lane]);
  };
}

// `test_wait` or `try_wait`, by lanes that ask about the same phase of the same barrier.
struct PhaseTest {
  WarpState& state;
  LaneMask lanes;
  MbarrierRef barrier;
  uint64_t parity;
  Slot result;
  MbarrierModifiers modifiers;

  bool has_completed() const { return barrier->phase % 2 != parity; }

  void answer() const {
    bool completed = has_completed();
    for (int lane : each_lane(lanes)) state.warp[result][lane] = completed ? 1 : 0;
    state.has_timed_out = !completed;
    if (completed) return acquire_from(barrier, state, lanes, modifiers);
    state.flow.note_poll();
    state.machine.activity.polled_mbarrier = true;
    state.last_poll = {state.flow.pc(), barrier.address(),
                       [test = *this] { return test.describe(); }};
  }

  std::string describe() const {
    return format("waits on {}, whose {}", barrier.name(), barrier.describe_phase());
  }

  void wait() const {
    auto try_finish = [*this] {
      if (!has_completed() && !state.machine.timing_out) return false;
      answer();
      return true;
    };
    state.flow.suspend(lanes, {try_finish, [*this] { return describe(); }, barrier.address()});
  }
};

Execute decode_mbarrier_wait(Decoder& in) {
  bool blocks = in.mnemonic() == "mbarrier.try_wait";
  uint64_t parity_bit = uint64_t{1} << (in.accept("parity") ? 0 : kTokenPhaseShift);
  MbarrierModifiers modifiers = take_mbarrier_modifiers(in);
  Slot result = in.destination();
  Address address = in.address(modifiers.space);
  Slot phase = in.source(Type::b64);
  if (blocks && in.operands_left() != 0) in.source(Type::u32);  // How long it may block.
  return [=](Warp& warp, LaneMask lanes) {
    bool has_tried = warp.state().has_timed_out;
    auto test_barrier = [&](uint64_t, LaneMask at_barrier) {
      MbarrierRef barrier = barrier_at(warp, address, first_lane(at_barrier));
      if (&barrier.block() != &warp.state().block) {
        barrier.fail(FaultKind::out_of_bounds, "waits on", "which is another block's");
      }
      auto test_phase = [&](uint64_t parity, LaneMask alike) {
        PhaseTest test{warp.state(), alike, barrier, parity / parity_bit, result, modifiers};
        // The first try times out at once, as it may on a GPU.
        blocks && has_tried && !test.has_completed() ? test.wait() : test.answer();
      };
      for_each_value(warp[phase], parity_bit, at_barrier, test_phase);
    };
    for_each_value(warp[address.base], address.mask, lanes, test_barrier);
  };
}

}  // namespace

Mnemonics mbarrier_instructions() {
  return {
      {"mbarrier.init", decode_init},
      {"mbarrier.inval", decode_inval},
      {"mbarrier.expect_tx", decode_transaction},
      {"mbarrier.complete_tx", decode_transaction},
      {"mbarrier.arrive", decode_arrive},
      {"mbarrier.arrive_drop", decode_arrive},
      {"mbarrier.pending_count", decode_pending_count},
      {"mbarrier.test_wait", decode_mbarrier_wait},
      {"mbarrier.try_wait", decode_mbarrier_wait},
  };
}

}  // namespace ws::emulator
