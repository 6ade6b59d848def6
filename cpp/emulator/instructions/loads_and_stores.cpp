// Loads, stores and atomics.
#include <algorithm>
#include <bit>
#include <cstring>

#include "emulator/decode/scope.h"
#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/memory_operands.h"
#include "emulator/instructions/reduction.h"
#include "emulator/instructions/rounding_noise.h"
#include "emulator/instructions/scalar/lanewise.h"

namespace ws::emulator {
namespace {

// Calls `access(lane)` for each lane. One that faults is left out, and `skip(lane)` is called.
template <class Touch, class Skip>
void for_each_access(Warp& warp, LaneMask lanes, const Touch& access, const Skip& skip) {
  for (int lane : each_lane(lanes)) {
    try {
      access(lane);
    } catch (const Fault& fault) {
      survive(warp.state(), fault);
      skip(lane);
    }
  }
}

unsigned flags_of(const WarpState& state, const Strength& strength) {
  bool is_data = strength.is_volatile && !state.machine.program.code[state.flow.pc()].reads_flag;
  return strength.flags() | (is_data ? Access::volatile_data : 0);
}

void note_strength(Decoder& in, const Strength& strength, Space space) {
  in.instruction().is_strong = strength.strong && space != Space::local;
  in.scope().program().blocks_communicate |=
      strength.strong && (space == Space::global || space == Space::generic);
}

struct Load {
  Strength strength;
  bool is_coherent;
  Payload payload;
  Address address;
  // The compiler widens a load over neighbours that the kernel did not ask for, and gives the mask
  // of the others. It is not always right, so it only excuses bytes past the end of a buffer.
  uint64_t used_bytes;
  bool names_parameter;

  void run(Accessor& memory, int lane) const {
    Warp& warp = memory.state.warp;
    size_t size = payload.size();
    memory.act_as(lane);
    if (used_bytes != low_mask(size) &&
        !memory.exists(address.space, address.of(warp, lane), size)) {
      return run_in_part(memory, lane);
    }
    Location location = memory.locate(address.space, address.of(warp, lane), size, size, false);
    ByteDoubts doubts = memory.read(location, size);
    payload.scatter(warp, lane, location.data);
    if (!doubts.empty()) payload.scatter_doubts(warp, lane, doubts);
    if (!strength.strong) return;
    after_strong_read(memory.state, lane, location, strength);
    note_poll(memory.state, location);
  }

  void run_in_part(Accessor& memory, int lane) const {
    Warp& warp = memory.state.warp;
    uint64_t start = address.of(warp, lane);
    memory.locate(address.space, start, 0, payload.size(), false);
    Payload::Bytes bytes;
    bytes.fill(kGarbage);
    std::vector<Doubt> doubts(payload.size());
    for (size_t i = 0; i < payload.size(); ++i) {
      if ((used_bytes >> i & 1U) == 0 && !memory.exists(address.space, start + i, 1)) continue;
      Location location = memory.locate(address.space, start + i, 1, 1, false);
      doubts[i] = any_doubt(memory.read(location, 1));
      bytes[i] = *location.data;
    }
    payload.scatter(warp, lane, bytes.data());
    payload.scatter_doubts(warp, lane, doubts);
  }

  // Nothing writes a kernel's parameters, so their bounds are all that there is to check.
  bool run_on_parameter(Warp& warp) const {
    std::span<const std::byte> parameters = warp.state().machine.parameters;
    uint64_t offset = address.of(warp, 0) - kParameters, size = payload.size();
    if (offset > parameters.size() || size > parameters.size() - offset ||
        (offset & (size - 1)) != 0) {
      return false;
    }
    payload.broadcast(warp, &parameters[offset]);
    return true;
  }

  void operator()(Warp& warp, LaneMask lanes) const {
    if (names_parameter && lanes == kAllLanes && run_on_parameter(warp)) return;
    VectorClock none;
    Accessor memory(warp.state(), flags_of(warp.state(), strength));
    if (!is_coherent) memory.observer.visible_writes = &none;
    const LaneAddresses addresses = addresses_of(warp, address, lanes, payload.size());
    Together loaded =
        memory.access_together(address.space, addresses, lanes, payload.size(), false);
    payload.load(warp, loaded, addresses);
    for_each_access(
        warp, lanes & ~loaded.lanes, [&](int lane) { run(memory, lane); },
        [&](int lane) { payload.scatter(warp, lane, Payload::Bytes{}.data()); });
  }
};

Execute decode_ld(Decoder& in) {
  Strength strength = take_strength(in);
  Space space = in.space();
  bool is_coherent = !in.accept_any({"nc", "proxy::readonly"}) && in.mnemonic() != "ldu";
  in.accept_any({"ca", "cg", "cs", "lu", "cv"});
  bool has_policy = take_cache_hints(in);
  Payload payload(in);
  payload.take_destinations(in);
  Address address = in.address(space);
  skip_cache_policy(in, has_policy);
  in.instruction().loads_on_chip =
      address.space == Space::generic || address.space == Space::shared || space == Space::cluster;
  note_strength(in, strength, address.space);
  if (strength.is_volatile) in.instruction().volatile_space = address.space;
  bool names_parameter =
      address.space == Space::param && !strength.strong && in.instruction().reads.empty();
  return Load{
      strength,       is_coherent, payload, address, in.used_bytes() & low_mask(payload.size()),
      names_parameter};
}

Execute decode_st(Decoder& in) {
  Strength strength = take_strength(in);
  Space space = in.space();
  in.accept_any({"wb", "cg", "cs", "wt"});
  bool has_policy = take_cache_hints(in);
  Payload payload(in);
  Address address = in.address(space);
  payload.take_sources(in);
  skip_cache_policy(in, has_policy);
  in.instruction().stores_private = address.space == Space::local;
  in.instruction().stores_global = address.space == Space::global;
  note_strength(in, strength, address.space);
  return [=](Warp& warp, LaneMask lanes) {
    Accessor memory(warp.state(), flags_of(warp.state(), strength));
    bool has_doubts = (warp.doubtful_lanes(payload.slots()) & lanes) != 0;
    if (!has_doubts) {
      const LaneAddresses addresses = addresses_of(warp, address, lanes, payload.size());
      Together stored =
          memory.access_together(address.space, addresses, lanes, payload.size(), true);
      warp.state().machine.activity.changed_anything |= payload.store(warp, stored, addresses);
      lanes &= ~stored.lanes;
      if (lanes == 0) return;
    }
    memory.differs_by_rounding = [&memory, &payload](const std::byte* old) {
      return differs_by_rounding(memory.state.warp, memory.lane, payload, old);
    };
    auto store = [&](int lane) {
      Payload::Bytes bytes = payload.gather(warp, lane);
      Location location = memory.store(
          lane, address.space, address.of(warp, lane), std::span(bytes).first(payload.size()),
          has_doubts ? payload.gather_doubts(warp, lane) : std::vector<Doubt>());
      if (strength.strong) after_strong_write(warp.state(), lane, location, strength, false);
    };
    for_each_access(warp, lanes, store, [](int) {});
  };
}

Execute decode_discard(Decoder& in) {
  in.expect("L2");
  Address address = in.address(in.space());
  constexpr uint64_t kBytes = GlobalMemory::kLineBytes;
  if (in.immediate() != kBytes) in.fail("it discards 128 bytes");
  return [=](Warp& warp, LaneMask lanes) {
    Machine& machine = warp.state().machine;
    Accessor memory(warp.state());
    std::array<std::byte, kBytes> garbage;
    garbage.fill(kGarbage);
    auto discard = [&](int lane) {
      Location location = memory.store(lane, Space::global, address.of(warp, lane), garbage);
      if (machine.launch.check) machine.global.discard(location.address, memory.observer.access);
    };
    for_each_access(warp, lanes, discard, [](int) {});
  };
}

Execute decode_st_bulk(Decoder& in) {
  in.accept("weak");
  Address address = in.address(in.space());
  Slot size = in.source(Type::u64);
  if (in.immediate() != 0) in.fail("it can only store zeros");
  return [=](Warp& warp, LaneMask lanes) {
    Accessor memory(warp.state());
    for (int lane : each_lane(lanes)) {
      uint64_t bytes = uint32_t(warp[size][lane]);
      memory.act_as(lane);
      Location location = memory.locate(address.space, address.of(warp, lane), bytes, 8, true);
      memory.write(location, bytes);
      std::fill_n(location.data, bytes, std::byte{0});
    }
  };
}

struct Atomic {
  Strength strength;
  Reduction reduction;
  Address address;
  Payload operand;
  // Of `cas`, whose operand is stored only if memory holds this.
  std::optional<Payload> expected;
  // Of `atom`.
  std::optional<Payload> result;

  void follow_doubts(Accessor& memory, const Location& location, ByteDoubts old,
                     bool stores) const {
    using Op = Reduction::Op;
    Warp& warp = memory.state.warp;
    std::vector<Doubt> doubts = operand.gather_doubts(warp, memory.lane);
    Doubt compared = expected ? any_doubt(expected->gather_doubts(warp, memory.lane)) : Doubt{};
    if (old.empty() && doubts.empty() && !compared) return;
    doubts.resize(operand.size());
    Payload::Bytes value = operand.gather(warp, memory.lane);
    Doubt any = any_doubt(old);
    any |= compared;
    if (stores) any |= any_doubt(doubts);
    for (size_t i = 0; i < doubts.size(); ++i) {
      Doubt before = old.empty() ? Doubt{} : old[i];
      auto bits = std::to_integer<uint64_t>(value[i]);
      if (reduction.op == Op::bit_and || reduction.op == Op::bit_or) {
        doubts[i] |= before & (reduction.op == Op::bit_and ? bits : ~bits);
      } else if (reduction.op != Op::exch || expected) {
        doubts[i] = any.spread(0xff);
      }
    }
    memory.set_doubts(location, doubts.size(), doubts);
  }

  void run(Accessor& memory, int lane) const {
    WarpState& state = memory.state;
    size_t size = operand.size();
    memory.act_as(lane);
    Location location =
        memory.locate(address.space, address.of(state.warp, lane), size, size, true);
    // An acquire orders what follows it, so the access itself is checked first.
    ByteDoubts old_doubts = memory.update(location, size);

    Payload::Bytes old{};
    std::memcpy(old.data(), location.data, size);
    bool stores = !expected || expected->gather(state.warp, lane) == old;
    follow_doubts(memory, location, old_doubts, stores);
    if (stores) {
      bool is_shared = location.owner != nullptr;
      Reduction here{reduction.op, reduction.type, !is_shared, is_shared};
      here.apply({location.data, size}, operand.gather(state.warp, lane).data());
    }
    if (result) {
      result->scatter(state.warp, lane, old.data());
      result->scatter_doubts(state.warp, lane, old_doubts);
      after_strong_read(state, lane, location, strength);
    }
    if (stores) after_strong_write(state, lane, location, strength, true);
    if (std::memcmp(old.data(), location.data, size) != 0) {
      note_change(state.machine, location, true);
    } else if (result) {
      note_poll(state, location);
    }
  }
};

Execute decode_atomic(Decoder& in) {
  Strength strength = take_strength(in);
  strength.strong = true;
  Space space = in.space();
  bool has_policy = take_cache_hints(in);
  in.accept("noftz");
  bool compares = in.accept("cas");
  Reduction::Op op = compares ? Reduction::Op::exch : Reduction::take_op(in);
  Payload shape(in);
  Atomic atomic{.strength = strength, .reduction = {op, shape.type()}, .operand = shape};
  if (in.mnemonic() == "atom") atomic.result.emplace(shape).take_destinations(in);
  atomic.address = in.address(space);
  note_strength(in, strength, atomic.address.space);
  if (compares) atomic.expected.emplace(shape).take_sources(in);
  atomic.operand.take_sources(in);
  skip_cache_policy(in, has_policy);
  return [=](Warp& warp, LaneMask lanes) {
    WarpState& state = warp.state();
    Accessor memory(state, atomic.strength.flags());
    memory.observer.observes_atomics =
        atomic.strength.scope == MemoryScope::device &&
        !state.machine.program.code[state.flow.pc()].result_is_ignored;
    auto skip = [&](int lane) {
      if (!atomic.result) return;
      atomic.result->scatter(warp, lane, Payload::Bytes{}.data());
      atomic.result->scatter_doubts(warp, lane, {});
    };
    for_each_access(warp, lanes, [&](int lane) { atomic.run(memory, lane); }, skip);
  };
}

}  // namespace

Mnemonics load_and_store_instructions() {
  return {
      {"ld", decode_ld},           {"ldu", decode_ld},      {"st", decode_st},
      {"st.bulk", decode_st_bulk}, {"atom", decode_atomic}, {"red", decode_atomic},
      {"discard", decode_discard},
  };
}

}  // namespace ws::emulator
