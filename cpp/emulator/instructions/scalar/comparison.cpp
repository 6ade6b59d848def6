// Comparisons, tests and selections.
#include <cmath>
#include <tuple>

#include "emulator/decode/scope.h"
#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/scalar/float_type.h"

namespace ws::emulator {
namespace {

// A comparison operator: the outcomes for which it is true.
struct Relation {
  // Each is 0 or 1.
  Bits less, equal, greater, unordered;

  template <class Number>
  Bits holds(Number a, Number b) const {
    return unordered ^ (Bits(a < b) & (less ^ unordered)) ^ (Bits(a == b) & (equal ^ unordered)) ^
           (Bits(a > b) & (greater ^ unordered));
  }
};

Relation take_relation(Decoder& in) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 18> outcomes{{
      {"eq", "="},
      {"ne", "<>"},
      {"lt", "<"},
      {"le", "<="},
      {"gt", ">"},
      {"ge", ">="},
      {"equ", "=?"},
      {"neu", "<>?"},
      {"ltu", "<?"},
      {"leu", "<=?"},
      {"gtu", ">?"},
      {"geu", ">=?"},
      {"lo", "<"},
      {"ls", "<="},
      {"hi", ">"},
      {"hs", ">="},
      {"num", "<=>"},
      {"nan", "?"},
  }};
  for (const auto& entry : outcomes) {
    if (!in.accept(entry.first)) continue;
    auto has = [&](char outcome) {
      return Bits(entry.second.find(outcome) != std::string_view::npos);
    };
    return {has('<'), has('='), has('>'), has('?')};
  }
  in.fail("it needs a comparison, such as .eq");
}

// The operands `a, b {, c}` of set and setp. `c` joins each result by .and, .or or .xor.
struct Comparison {
  static constexpr unsigned kAlone = 0b1100;

  Slot a, b;
  Predicate c;
  unsigned truth_table;  // Bit 2t + c is the answer when the comparison gave t.

  Comparison(Decoder& in, Type type) : a(in.source(type)), b(in.source(type)), c{a} {
    auto logic = in.accept_any({"and", "or", "xor"});
    if (logic) c = in.predicate();
    truth_table = logic == "and" ? 0b1000 : logic == "or" ? 0b1110 : logic ? 0b0110 : kAlone;
  }

  Bits join(Bits compared, Bits other) const {
    return (truth_table >> (2 * compared + ((other & 1U) ^ Bits{c.negated}))) & 1U;
  }
};

// Calls `decode(type, count, compare)`, where `compare(a, b, element)` gives 0 or 1.
template <class Decode>
Execute with_comparer(Decoder& in, const Decode& decode) {
  Relation relation = take_relation(in);
  Type type = in.type();
  auto real = parse_float_type(name_of(type));
  if (!real) {
    if (bits_of(type) < 16 || bits_of(type) > 64 || name_of(type).ends_with("x2")) {
      in.fail("it compares integers of 16, 32 or 64 bits, and floats");
    }
    return decode(type, 1, [=, integer = IntegerType(type)](Bits a, Bits b, int /*element*/) {
      return relation.holds(integer.rank(a), integer.rank(b));
    });
  }
  real->ftz = in.accept("ftz");
  if (real->is_native()) {
    return decode(type, 1, [=, f32 = Single(real->ftz)](Bits a, Bits b, int /*element*/) {
      return relation.holds(f32.read(a), f32.read(b));
    });
  }
  return decode(real->storage, real->count, [=, real = *real](Bits a, Bits b, int element) {
    return relation.holds(real.read(a, element), real.read(b, element));
  });
}

Execute decode_setp(Decoder& in) {
  return with_comparer(in, [&](Type type, int count, auto compare) -> Execute {
    std::pair<Slot, Slot> results = in.destination_pair();
    Comparison operands(in, type);
    if (results.second == kSinkSlot && operands.truth_table == Comparison::kAlone) {
      return map_slots([=](Bits a, Bits b) { return compare(a, b, 0); }, results.first, operands.a,
                       operands.b);
    }
    return [=](Warp& warp, LaneMask lanes) {
      for (int lane : each_lane(lanes)) {
        Bits a = warp[operands.a][lane], b = warp[operands.b][lane];
        Bits c = warp[operands.c.slot][lane];
        Bits first = compare(a, b, 0);
        warp[results.second][lane] = operands.join(count == 2 ? compare(a, b, 1) : first ^ 1U, c);
        warp[results.first][lane] = operands.join(first, c);
      }
    };
  });
}

Execute decode_set(Decoder& in) {
  Type result = in.type({Type::u16, Type::s16, Type::u32, Type::s32, Type::f16, Type::bf16,
                         Type::f32, Type::f16x2, Type::bf16x2});
  auto real = parse_float_type(name_of(result));
  return with_comparer(in, [&](Type type, int count, auto compare) {
    Bits truth = real ? real->write(1) : low_mask(bits_of(result) / count);
    Slot d = in.destination();
    Comparison operands(in, type);
    auto set = [=](Bits a, Bits b, Bits c) {
      Bits low = operands.join(compare(a, b, 0), c) * truth;
      return count == 1 ? low : low | ((operands.join(compare(a, b, 1), c) * truth) << 16);
    };
    return map_slots(set, d, operands.a, operands.b, operands.c.slot);
  });
}

Execute decode_testp(Decoder& in) {
  Type type = in.type({Type::f32, Type::f64});
  const FloatFormat& format = *parse_float_type(name_of(type))->format;
  Bits normal = Bits{1} << format.mantissa_bits;
  Bits infinity = low_mask(format.exponent_bits) << format.mantissa_bits;
  Bits magnitude = format.canonical_nan();
  // Each class is a range of magnitudes, except that zero counts as normal.
  std::array<std::tuple<std::string_view, Bits, Bits>, 6> classes{{
      {"finite", 0, infinity - 1},
      {"infinite", infinity, infinity},
      {"number", 0, infinity},
      {"notanumber", infinity + 1, magnitude},
      {"normal", normal, infinity - 1},
      {"subnormal", 1, normal - 1},
  }};
  for (const auto& [name, first, last] : classes) {
    if (!in.accept(name)) continue;
    auto test = [=, first = first, last = last](Bits a) {
      Bits value = (a & magnitude) == 0 ? normal : a & magnitude;
      return first <= value && value <= last;
    };
    return lanewise(in, test, type);
  }
  in.fail("it needs a class of values, such as .finite");
}

Type take_selected_type(Decoder& in) {
  Type type = in.type();
  if (bits_of(type) < 16 || bits_of(type) > 64) in.fail("it selects values of 16, 32 or 64 bits");
  return type;
}

Execute decode_selp(Decoder& in) {
  Type type = take_selected_type(in);
  Slot d = in.destination();
  Slot a = in.source(type);
  Slot b = in.source(type);
  Predicate c = in.predicate();
  if (c.negated) std::swap(a, b);
  return map_slots([](Bits x, Bits y, Bits p) { return y ^ ((x ^ y) & -(p & 1U)); }, d, a, b,
                   c.slot);
}

Execute decode_slct(Decoder& in) {
  Type type = take_selected_type(in);
  Type selector = in.type({Type::s32, Type::f32});
  Single f32(selector == Type::f32 && in.accept("ftz"));
  auto select = [=](Bits a, Bits b, Bits c) {
    return (selector == Type::f32 ? f32.read(c) >= 0 : int32_t(c) >= 0) ? a : b;
  };
  return lanewise(in, select, type, type, selector);
}

}  // namespace

Mnemonics comparison_instructions() {
  return {{"setp", decode_setp},
          {"set", decode_set},
          {"testp", decode_testp},
          {"selp", decode_selp},
          {"slct", decode_slct}};
}

}  // namespace ws::emulator
