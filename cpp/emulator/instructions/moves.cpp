// `mov`, and the instructions that convert or inspect addresses.
#include "emulator/decode/scope.h"
#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/scalar/lanewise.h"
#include "emulator/machine/state.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

int part_bits(Decoder& in, Type type, size_t parts) {
  if (parts != 1 && parts != 2 && parts != 4) in.fail("it packs one, two or four values");
  int bits = bits_of(type) / int(parts);
  if (bits < 8 || bits > 64) in.fail(format(".{} does not split into {}", name_of(type), parts));
  return bits;
}

Execute decode_unpack(Decoder& in, Type type) {
  std::vector<Slot> parts = in.destinations();
  Slot whole = in.source(type);
  int bits = part_bits(in, type, parts.size());
  return [=](Warp& warp, LaneMask lanes) {
    for (int lane : each_lane(lanes)) {
      std::array halves{warp[whole][lane], type == Type::b128 ? warp[whole + 1][lane] : 0};
      for (size_t i = 0; i < parts.size(); ++i) {
        warp[parts[i]][lane] = halves[i * bits / 64] >> (i * bits % 64);
      }
    }
  };
}

Execute decode_pack(Decoder& in, Type type, Slot whole) {
  int bits = part_bits(in, type, in.peek()->items.size());
  std::vector<Slot> parts = in.sources(bits == 64 ? Type::b64 : Type::b32);
  return [=](Warp& warp, LaneMask lanes) {
    for (int lane : each_lane(lanes)) {
      std::array<uint64_t, 2> halves{};
      for (size_t i = 0; i < parts.size(); ++i) {
        halves[i * bits / 64] |= (warp[parts[i]][lane] & ~0ULL >> (64 - bits)) << (i * bits % 64);
      }
      warp[whole][lane] = halves[0];
      if (type == Type::b128) warp[whole + 1][lane] = halves[1];
    }
  };
}

// The emulator has no time. Its clocks tick with every reading, and with every round.
Execute decode_clock(Slot d, int shift) {
  return [=](Warp& warp, LaneMask lanes) {
    Machine& machine = warp.state().machine;
    uint64_t now = (machine.round << 10) + ++machine.clock_readings;
    for (int lane : each_lane(lanes)) warp[d][lane] = now >> shift;
  };
}

Execute decode_vector_move(Decoder& in, Type type, size_t count) {
  std::vector<Slot> to = in.destinations(count);
  std::vector<Slot> from = in.sources(type, count);
  return [=](Warp& warp, LaneMask lanes) {
    for (int lane : each_lane(lanes)) {
      std::array<Bits, 4> values{};
      for (size_t i = 0; i < count; ++i) values[i] = warp[from[i]][lane];
      for (size_t i = 0; i < count; ++i) warp[to[i]][lane] = values[i];
    }
  };
}

Execute decode_mov(Decoder& in) {
  Type type = in.type();
  if (auto size = in.accept_any({"v2", "v4"})) {
    return decode_vector_move(in, type, size->back() - '0');
  }
  if (in.next_is_vector()) return decode_unpack(in, type);
  Slot d = in.destination(type);
  if (in.next_is_vector()) return decode_pack(in, type, d);
  const Operand& source = in.next_operand();
  if (source.name.starts_with("%clock") || source.name.starts_with("%globaltimer")) {
    in.scope().program().observes_schedule = true;
    return decode_clock(d, source.name.ends_with("_hi") ? 32 : 0);
  }
  if (source.negated && type == Type::pred) {
    Slot a = in.source_of({.kind = Operand::Kind::name, .name = source.name}, type);
    return map_slots([](Bits value) { return ~value & 1; }, d, a);
  }
  Slot a = in.source_of(source, type);
  Instruction& instruction = in.instruction();
  if (instruction.reads.size() == 1 && instruction.writes.size() == 1) {
    instruction.role = Instruction::Role::copy;
  }
  if (type != Type::b128) return map_slots([](Bits value) { return value; }, d, a);
  return [=](Warp& warp, LaneMask lanes) {
    for (Slot half : {0, 1}) {
      for (int lane : each_lane(lanes)) warp[d + half][lane] = warp[a + half][lane];
    }
  };
}

Space take_named_space(Decoder& in) {
  Space space = in.space();
  if (space == Space::generic) in.fail("it needs a state space");
  return space;
}

Execute decode_cvta(Decoder& in) {
  bool to_space = in.accept("to");
  Space space = take_named_space(in);
  Type type = in.type({Type::u32, Type::u64});
  bool is_shared = space == Space::shared || space == Space::cluster;
  if (!to_space && (space == Space::param || space == Space::constant)) {
    Area area = space == Space::param ? Area::parameters : Area::constants;
    return lanewise(in, [=](Bits a) { return widen(area, a); }, type);
  }
  // Other spaces share their addresses with the generic one.
  if (!is_shared && space != Space::local) return lanewise(in, [](Bits a) { return a; }, type);
  uint64_t base = to_space ? 0 : area_base(is_shared ? Area::shared : Area::local);
  return lanewise(in, [=](uint32_t address) { return base + address; }, type);
}

bool lies_in(Space space, uint64_t address, uint32_t rank) {
  Area area = area_of(address);
  switch (space) {
    case Space::shared:
      return area == Area::shared && uint32_t(address) >> kSharedOffsetBits == rank;
    case Space::cluster:
      return area == Area::shared;
    case Space::local:
      return area == Area::local;
    case Space::constant:
      return area == Area::constants;
    case Space::param:
      return area == Area::parameters;
    default:
      return area == Area::arrays || area == Area::globals || area == Area::parameters;
  }
}

Execute decode_isspacep(Decoder& in) {
  Space space = take_named_space(in);
  Slot p = in.destination();
  Slot a = in.source(Type::u64);
  return [=](Warp& warp, LaneMask lanes) {
    for (int lane : each_lane(lanes)) {
      warp[p][lane] = lies_in(space, warp[a][lane], warp.state().block.rank) ? 1 : 0;
    }
  };
}

Execute decode_mapa(Decoder& in) {
  uint64_t base = in.accept("shared::cluster") ? 0 : area_base(Area::shared);
  Type type = in.type({Type::u32, Type::u64});
  Slot d = in.destination();
  Slot a = in.source(type);
  Slot rank = in.source(Type::u32);
  // The machine code replaces only the rank's byte, so a generic address stays generic even under
  // .shared::cluster. Kernels rely on it.
  uint64_t kept = base == 0 && type == Type::u64 ? ~uint64_t{UINT32_MAX} : 0;
  return [=](Warp& warp, LaneMask lanes) {
    for (int lane : each_lane(lanes)) {
      uint64_t address = warp[a][lane];
      warp[d][lane] = base + (address & kept) + cluster_address(warp[rank][lane], address);
    }
  };
}

Execute decode_getctarank(Decoder& in) {
  in.accept("shared::cluster");
  Type type = in.type({Type::u32, Type::u64});
  return lanewise(in, [](uint32_t address) { return address >> kSharedOffsetBits; }, type);
}

// A cache policy is opaque, and the emulator has no cache to apply it to.
Execute decode_createpolicy(Decoder& in) {
  Slot d = in.destination();
  in.ignore_the_rest();
  return map_slots([] { return 0; }, d);
}

}  // namespace

Mnemonics move_instructions() {
  return {
      {"mov", decode_mov},
      {"cvta", decode_cvta},
      {"isspacep", decode_isspacep},
      {"mapa", decode_mapa},
      {"getctarank", decode_getctarank},
      {"createpolicy", decode_createpolicy},
  };
}

}  // namespace ws::emulator
