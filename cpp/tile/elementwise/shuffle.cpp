// shuffle: casts an accumulator into the A operand of an MMA on 8- or 32-bit elements.
//
// Four lanes share a row. In an accumulator they take two columns each in turn, and in A as many as
// fill a register. With 16-bit elements that is the same, and `reg` does the cast. Otherwise each
// lane converts what it holds, and fetches its own columns from the other three.
#include "expr/ops.h"
#include "ir/intrinsic.h"
#include "tile/elementwise/operation.h"
#include "tile/operands/register_matrix.h"
#include "tile/variant/variant.h"

namespace ws::tile {
namespace {

using namespace dtypes;

constexpr int64_t kLanesPerRow = 4;

struct ShufflePlan {
  RegisterMatrix dst;
  RegisterMatrix src;
  DType dtype;
  std::string rounding;
};

OrReason<ShufflePlan> plan_shuffle(const Call& call, const Site& site) {
  auto work = elementwise_of(call, Space::local, site);
  if (!work) return work.refusal();
  const Source& source = work->sources[0];
  DType dtype = work->dst.buffer->dtype;
  if (!source.is_region() || site.threads % kWarpSize != 0 || dtype.is_vector() ||
      dtype.is_bool() || (dtype.bits != 8 && dtype.bits != 32)) {
    return decline("has whole warps make an A operand of 8- or 32-bit elements");
  }
  auto src = register_matrix(source.region, false, 2, site);
  if (!src) return src.refusal();
  auto dst = register_matrix(work->dst, false, 32 / dtype.bits, site);
  if (!dst) return dst.refusal();
  if (auto refusal = check_no_bystanders(dst->fragment, site)) return *refusal;
  if (dst->rows.warps != src->rows.warps || dst->columns.warps != src->columns.warps ||
      std::ssize(dst->columns.held) * kLanesPerRow != dst->columns.extent()) {
    return decline("needs each warp to hold the same whole rows of both tiles");
  }
  if (site.aliases().may_overlap(work->dst, source.region)) return decline("cannot work in place");
  return ShufflePlan{*dst, *src, dtype, work->rounding};
}

class Shuffler {
 public:
  Shuffler(const ShufflePlan& plan, const Site& site, Emitter& b)
      : plan_(plan),
        b_(b),
        arithmetic_(b, site, plan.rounding),
        lane_(floormod(site.thread, kLanesPerRow)) {}

  // Of 8 columns lane l has 2l and 2l + 1, and wants l and l + 4.
  void move_words(int64_t row, int64_t column) {
    Lanes own = converted(row, column, 2);
    for (int64_t i : {0, 1}) {
      Expr from = floordiv(lane_, 2) + 2 * i;
      Expr even = fetch(reinterpret(own[0], u32), from);
      Expr odd = fetch(reinterpret(own[1], u32), from);
      b_.store(plan_.dst.at(row, column + i),
               reinterpret(select(eq(floormod(lane_, 2), 0), even, odd), plan_.dtype));
    }
  }

  // Of 16 columns lane l has a pair from 2l and one from 2l + 8, and wants the four from 4l.
  void move_bytes(int64_t row, int64_t column) {
    Expr own = b_.let("pairs", reinterpret(make_vector(converted(row, column, 4)), u32));
    Expr shift = cast(floordiv(lane_, 2) * 16, u32);
    auto pair = [&](int64_t i) { return fetch(own, floormod(lane_, 2) * 2 + i) >> shift & 0xFFFF; };
    Expr low = pair(0);
    Lanes bytes = arithmetic_.split(reinterpret(low | pair(1) << 16, plan_.dtype.with_lanes(4)));
    for (int64_t i = 0; i < 4; ++i) b_.store(plan_.dst.at(row, column + i), bytes[i]);
  }

 private:
  Lanes converted(int64_t row, int64_t column, int64_t count) {
    Lanes values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = plan_.src.at(row, column + i);
    return arithmetic_.convert(values, plan_.dtype);
  }

  Expr fetch(const Expr& word, const Expr& lane) {
    return b_.let("fetched", ir::intrinsic("cuda.__shfl_sync", {make_int(-1, u32), word, lane,
                                                                make_int(kLanesPerRow)}));
  }

  const ShufflePlan& plan_;
  Emitter& b_;
  Arithmetic arithmetic_;
  Expr lane_;
};

void emit_shuffle(const ShufflePlan& plan, const Site& site, Emitter& b) {
  Shuffler shuffler(plan, site, b);
  bool bytes = plan.dtype.bits == 8;
  for (int64_t row = 0; row < std::ssize(plan.dst.rows.held); ++row) {
    for (int64_t column = 0; column < std::ssize(plan.dst.columns.held); column += bytes ? 4 : 2) {
      bytes ? shuffler.move_bytes(row, column) : shuffler.move_words(row, column);
    }
  }
}

}  // namespace

void add_shuffling_cast(Variants& variants) {
  variants.push_back(
      {"cast", "shuffle", 0, {"rounding_mode"}, planner(plan_shuffle, emit_shuffle)});
}

}  // namespace ws::tile
