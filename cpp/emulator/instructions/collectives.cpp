// Instructions in which the lanes of a warp exchange values. Of these, only `bar.warp.sync` and
// `elect.sync` order memory.
#include <cmath>

#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/reduction.h"
#include "emulator/machine/meeting.h"
#include "emulator/machine/reports.h"
#include "emulator/wide_vectors.h"
#include "support/float_format.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

// Takes the member mask. Each lane brings its value of `a`.
Execute collective(Decoder& in, std::string_view purpose, Slot a, Conclusion conclude) {
  in.carry(a);
  Slot members = in.source(Type::b32);
  return [=, conclude = std::move(conclude)](Warp& warp, LaneMask lanes) {
    meet(warp.state(), lanes, warp[members], purpose, a, conclude);
  };
}

void broadcast(Warp& warp, Slot d, LaneMask lanes, uint64_t value, const Doubt& doubt = {}) {
  for (int lane : each_lane(lanes)) {
    warp[d][lane] = value;
    warp.set_doubt(d, lane, doubt);
  }
}

// The doubt of a result that depends on the low `bits` of every lane's value.
Doubt doubt_of_all(const Meeting& meeting, int bits) {
  Doubt all;
  for (const Doubt& doubt : meeting.doubts) all |= doubt & ~0ULL >> (64 - bits);
  return all.spread();
}

Doubt doubt_of_absent_lane(WarpState& state, int lane, int source, LaneMask members) {
  if (!state.machine.launch.check) return {};
  auto explain = [&machine = state.machine, access = current_access(state, lane_bit(lane)), source,
                  members] {
    EmulationError error = blame(
        machine, FaultKind::uninitialized, access,
        format("shuffles a value from lane {}, which {}", source,
               has_lane(members, source) ? "has exited or does not exist" : "is not in the mask"));
    error.help = "keep every lane that is read in the shuffle, or discard what absent ones give";
    return error;
  };
  return {UINT32_MAX, state.block.cluster.doubt_sources.add(
                          {FaultKind::uninitialized, state.flow.pc(), ~0U}, explain)};
}

enum class Shuffle : uint8_t { up, down, butterfly, index };

// The lane to read, or -1 if it is out of range.
inline int shuffle_source(Shuffle mode, int lane, uint32_t b, uint32_t c) {
  auto step = int(b & 31);
  auto segment = int(c >> 8 & 31);
  int first = lane & segment;
  int limit = first | (int(c & 31) & ~segment);
  if (mode == Shuffle::up) return lane - step >= limit ? lane - step : -1;
  int source = mode == Shuffle::down        ? lane + step
               : mode == Shuffle::butterfly ? lane ^ step
                                            : first | (step & ~segment);
  return source <= limit ? source : -1;
}

// Where every lane takes part and nothing is doubtful. `values` is no register.
template <Shuffle Mode>
void shuffle_all(const Lanes& values, const Lanes& b, const Lanes& c, Lanes& d, Lanes& p) {
  std::array<int, kWarpSize> sources;
  vectorized([&] {
    for (int lane = 0; lane < kWarpSize; ++lane)
      sources[lane] = shuffle_source(Mode, lane, b[lane], c[lane]);
    for (int lane = 0; lane < kWarpSize; ++lane)
      d[lane] = values[sources[lane] < 0 ? lane : sources[lane]];
    for (int lane = 0; lane < kWarpSize; ++lane) p[lane] = sources[lane] < 0 ? 0 : 1;
  });
}

Execute decode_shfl(Decoder& in) {
  in.expect("sync");
  std::string_view name = in.expect_any({"up", "down", "bfly", "idx"});
  Shuffle mode = name == "up"     ? Shuffle::up
                 : name == "down" ? Shuffle::down
                 : name == "bfly" ? Shuffle::butterfly
                                  : Shuffle::index;
  in.type({Type::b32});
  auto [d, p] = in.destination_pair();
  Slot a = in.source(Type::b32);
  Slot b = in.source(Type::b32);
  Slot c = in.source(Type::b32);
  in.carry(b);
  return collective(
      in, "shfl.sync", a, [=, d = d, p = p](Warp& warp, LaneMask lanes, const Meeting& meeting) {
        // Cooperative groups let one lane acquire for its warp, and tell the others by a shuffle.
        if (!warp.state().machine.launch.strict) warp.state().ordering.share(meeting.arrived);
        if (lanes == kAllLanes && meeting.doubts.empty() && warp.doubtful_lanes(b) == 0) {
          constexpr std::array kModes{shuffle_all<Shuffle::up>, shuffle_all<Shuffle::down>,
                                      shuffle_all<Shuffle::butterfly>, shuffle_all<Shuffle::index>};
          warp.clear_doubts(std::array{d, p}, lanes);
          return kModes[size_t(mode)](meeting.values, warp[b], warp[c], warp[d], warp[p]);
        }
        for (int lane : each_lane(lanes)) {
          int source = shuffle_source(mode, lane, warp[b][lane], warp[c][lane]);
          int from = source < 0 ? lane : source;
          Doubt choice = (warp.doubt(b, lane) & (kWarpSize - 1)).spread();
          // What an absent lane gives is undefined, but kernels may read it and throw it away.
          bool is_present = has_lane(meeting.arrived, from);
          Doubt doubt = choice;
          doubt |= is_present ? meeting.doubt(from)
                              : doubt_of_absent_lane(warp.state(), lane, from, meeting.members);
          broadcast(warp, d, lane_bit(lane), is_present ? meeting.values[from] : 0, doubt);
          broadcast(warp, p, lane_bit(lane), source < 0 ? 0 : 1, choice);
        }
      });
}

Execute decode_vote(Decoder& in) {
  in.expect("sync");
  std::string_view mode = in.expect_any({"all", "any", "uni", "ballot"});
  in.type({mode == "ballot" ? Type::b32 : Type::pred});
  Slot d = in.destination();
  Predicate a = in.predicate();
  return collective(
      in, "vote.sync", a.slot, [=](Warp& warp, LaneMask lanes, const Meeting& meeting) {
        LaneMask ballot = lanes_holding(meeting.values, meeting.arrived, a.negated ? 0 : 1, 1);
        bool all = ballot == meeting.arrived;
        bool verdict = mode == "any" ? ballot != 0 : all || (mode == "uni" && ballot == 0);
        Doubt doubt;
        for (int lane = 0; lane < kWarpSize; ++lane) doubt |= (meeting.doubt(lane) & 1) << lane;
        if (mode == "ballot") return broadcast(warp, d, lanes, ballot, doubt);
        LaneMask sure = meeting.arrived & ~doubt.bits;
        bool is_settled =
            (mode == "all" || (sure & ballot) != 0) && (mode == "any" || (sure & ~ballot) != 0);
        broadcast(warp, d, lanes, verdict ? 1 : 0, is_settled ? Doubt{} : doubt.spread());
      });
}

Execute decode_match(Decoder& in) {
  in.expect("sync");
  bool all = in.expect_any({"any", "all"}) == "all";
  Type type = in.type({Type::b32, Type::b64});
  uint64_t mask = ~0ULL >> (64 - bits_of(type));
  auto [d, p] = in.destination_pair();
  Slot a = in.source(type);
  return collective(
      in, "match.sync", a, [=, d = d, p = p](Warp& warp, LaneMask lanes, const Meeting& meeting) {
        for (int lane : each_lane(lanes)) {
          LaneMask alike =
              lanes_holding(meeting.values, meeting.arrived, meeting.values[lane] & mask, mask);
          bool unanimous = alike == meeting.arrived;
          // A lane with a doubtful value may or may not be among those alike.
          Doubt doubt =
              all ? doubt_of_all(meeting, bits_of(type)) : (meeting.doubt(lane) & mask).spread();
          for (int other = 0; other < int(meeting.doubts.size()); ++other) {
            doubt |= (meeting.doubt(other) & mask).spread(lane_bit(other));
          }
          broadcast(warp, d, lane_bit(lane), all && !unanimous ? 0 : alike, doubt);
          broadcast(warp, p, lane_bit(lane), unanimous ? 1 : 0, doubt.spread());
        }
      });
}

Execute decode_redux(Decoder& in) {
  in.expect("sync");
  Reduction reduction{Reduction::take_op(in),
                      in.type({Type::u32, Type::s32, Type::b32, Type::f32})};
  bool is_f32 = reduction.type == Type::f32;
  uint64_t kept = is_f32 && in.accept("abs") ? ~formats::f32.sign_mask() : ~0ULL;
  bool propagates_nan = is_f32 && in.accept("NaN");
  Slot d = in.destination();
  Slot a = in.source(reduction.type);
  return collective(in, "redux.sync", a, [=](Warp& warp, LaneMask lanes, const Meeting& meeting) {
    std::optional<uint64_t> total;
    Doubt doubt = doubt_of_all(meeting, 32);
    for (int lane : each_lane(meeting.arrived)) {
      uint64_t value = meeting.values[lane] & kept;
      if (propagates_nan && std::isnan(decode(formats::f32, value))) {
        return broadcast(warp, d, lanes, formats::f32.canonical_nan(), doubt);
      }
      total = total ? reduction.combine(*total, value) : value;
    }
    broadcast(warp, d, lanes, *total, doubt);
  });
}

Execute decode_elect(Decoder& in) {
  in.expect("sync");
  auto [d, p] = in.destination_pair();
  return collective(in, "elect.sync", 0,
                    [d = d, p = p](Warp& warp, LaneMask lanes, const Meeting& meeting) {
                      int leader = first_lane(meeting.arrived);
                      warp.synchronize(meeting.arrived);
                      broadcast(warp, d, lanes, leader);
                      broadcast(warp, p, lanes, 0);
                      broadcast(warp, p, lanes & lane_bit(leader), 1);
                    });
}

Execute decode_warp_barrier(Decoder& in) {
  in.expect("sync");
  return collective(in, "bar.warp.sync", 0, [](Warp& warp, LaneMask, const Meeting& meeting) {
    warp.synchronize(meeting.arrived);
  });
}

Execute decode_activemask(Decoder& in) {
  in.type({Type::b32});
  Slot d = in.destination();
  return [=](Warp& warp, LaneMask lanes) { broadcast(warp, d, lanes, lanes); };
}

}  // namespace

Mnemonics collective_instructions() {
  return {
      {"shfl", decode_shfl},
      {"vote", decode_vote},
      {"match", decode_match},
      {"redux", decode_redux},
      {"elect", decode_elect},
      {"bar.warp", decode_warp_barrier},
      {"activemask", decode_activemask},
  };
}

}  // namespace ws::emulator
