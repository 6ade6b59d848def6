// The code of a guarded copy. A batch of vectors is located, then read, then written, so that its
// loads are in flight together.
#include <algorithm>
#include <span>

#include "expr/ops.h"
#include "ir/subscripts.h"
#include "tile/copy/combine.h"
#include "tile/copy/copy.h"
#include "tile/copy/guarded.h"
#include "tile/elementwise/operation.h"

namespace ws::tile::guarded {
namespace {

using Side = GuardedCopy::Side;
using Exprs = std::vector<Expr>;
using Widths = std::span<const int64_t>;
using namespace dtypes;

constexpr int64_t kRegisterBatch = 8;
constexpr int64_t kMemoryBatch = 4;
constexpr int64_t kAsyncBatch = 8;  // So many need no loop, and can be scheduled among MMAs.
constexpr int64_t kMaxUnrolledRounds = 512;

// A signed integer of the same value, on which differences and comparisons are safe.
Expr as_index(const Expr& e) {
  return cast(e, e.dtype().bits > 32 || e.dtype() == u32 ? i64 : i32);
}

Expr lies_below(const Expr& index, const Expr& extent) {
  DType dtype = promote(as_index(index).dtype(), as_index(extent).dtype());
  Expr at = cast(index, dtype);
  return logical_and(ge(at, 0), lt(at, cast(extent, dtype)));
}

Expr named(Emitter& b, std::string name, const Expr& value) {
  return is_constant(value) ? value : b.let(std::move(name), value);
}

bool may_pass_edge(const Side& side, size_t dim) {
  const ir::BufferNode& buffer = *side.region.buffer;
  const auto& [min, extent] = side.region.ranges[dim];
  bool is_all = !side.is_indexed(dim) && is_int(min, 0) && equal(extent, buffer.shape[dim]);
  bool is_pool = buffer.scope == "shared.dyn" && is_int(buffer.shape[dim], 0);
  return !side.fragment && !is_all && !is_pool;
}

// Worked out for each element, in 64 bits, these would put branches between the loads.
void find_windows(Side& side, Emitter& b) {
  auto clamped = [&](const Expr& e) {
    return named(b, "edge", cast(minimum(maximum(e, 0), INT32_MAX), i32));
  };
  for (size_t d = 0; d < side.region.ranges.size(); ++d) {
    Expr start = as_index(start_along(side.region, d));
    if (!may_pass_edge(side, d) || side.is_indexed(d) || start.dtype() == i32) continue;
    side.windows[d] = {clamped(-start), clamped(cast(side.region.buffer->shape[d], i64) - start)};
  }
}

// One vector of the calling thread. Each `e` is the number of an element in it.
class Vector {
 public:
  // Evaluates the mask and the row's index.
  Vector(const GuardedCopy& plan, Point slot, const Expr& exists, const Site& site, Emitter& b)
      : plan_(plan), site_(site), b_(b), slot_(std::move(slot)), exists_(exists) {
    // Without a name in the way, the swizzles of a thread's vectors fold into one.
    for (size_t d = 0; d < slot_.size(); ++d) {
      Expr at = slot_[d] + plan.origin[d];
      first_.push_back(plan.is_async ? at : named(b, "at", at));
    }
    Expr before;
    for (int64_t e = 0; plan.mask && e < plan.vector; ++e) {
      Expr wanted =
          logical_and(is_real(e), at_coordinate(plan.mask, coordinate(plan.masks_vectors ? 0 : e)));
      wanted_.push_back(e > 0 && equal(wanted, before) ? wanted_.back()
                                                       : named(b, "wanted", wanted));
      before = wanted;
    }
    if (!plan.rows) return;
    Expr needed = make_bool(false);
    for (int64_t e = 0; e < plan.vector; ++e) {
      if (e == 0 || !equal(is_wanted(e), is_wanted(e - 1)))
        needed = logical_or(needed, is_wanted(e));
    }
    Expr number = plan.leader_row ? first_[*plan.leader_row] : make_int(0);
    Expr rows = at_coordinate(plan.rows, {number});
    for (int64_t i = 0; i < rows.dtype().lanes; ++i) {
      Expr row = as_index(rows.dtype().is_vector() ? lane(rows, i) : rows);
      row_.push_back(named(b, "row", if_then_else(needed, row, make_int(0, row.dtype()))));
    }
  }

  // Makes room for what `load` reads.
  void begin_read() {
    bool in_registers = plan_.src.space() == Space::local;
    Exprs others;
    for (int64_t e = 0; e < plan_.vector; ++e) {
      Expr value = element(plan_.src, e);
      Expr zero = plan_.dtype().is_bool() ? make_bool(false)
                                          : reinterpret(make_int(0, bits_dtype()), plan_.dtype());
      Expr other = plan_.other ? at_coordinate(plan_.other, coordinate(e)) : zero;
      if (other->effect != Effect::none) other = if_then_else(is_real(e), other, zero);
      others.push_back(other);
      values_.push_back(in_registers && !plan_.other ? value
                                                     : if_then_else(is_taken(e), value, other));
    }
    words_ = packed(values_);
    if (in_registers) return;
    singly_ = words_;
    others_ = packed(others);
    for (Expr& word : words_) word = b_.scalar("staged", word_dtype());
    for (int64_t e = 0; e < plan_.vector; ++e) {
      Expr bits = cast(words_[e / per_word()] >> e % per_word() * plan_.bits(), bits_dtype());
      values_[e] = plan_.dtype().is_bool() ? ne(bits, 0) : reinterpret(bits, plan_.dtype());
    }
  }

  // Whether `side` is moved at its first width, if at all.
  Expr is_usual(const Side& side) const {
    Expr aligned = is_aligned(side, side.widths[0]);
    return is_all_or_nothing() ? aligned : logical_and(is_whole(side), aligned);
  }

  // Reads or writes `side`, in the first of `widths` that fits. With `is_usual`, the first does.
  void move(const Side& side, Widths widths, bool is_usual) {
    bool loads = &side == &plan_.src;
    auto by_vector = [&](int64_t e, int64_t width) {
      Expr at = pointer(side, e, width);
      if (loads || plan_.reduce.empty())
        return access(b_, loads, side.space(), plan_.hints, at, words_of(e, width));
      combine_vector(b_, plan_.dtype(), at, words_of(e, width));
    };
    auto by_elements = [&] { loads ? stage(singly_) : write_elements(); };
    if (!is_usual) return branch({&side}, widths, is_whole(side), by_vector, by_elements);
    auto vectors = [&] {
      for (int64_t e = 0; e < plan_.vector; e += widths[0]) by_vector(e, widths[0]);
    };
    Expr is_moved = is_all_or_nothing() ? is_whole(side) : make_bool(true);
    if (!loads || is_int(is_moved, 1)) return b_.when(is_moved, vectors);
    b_.if_(is_moved, vectors, [&] { stage(others_); });
  }

  bool is_all_or_nothing() const {
    return !plan_.splits_vectors &&
           std::ranges::all_of(wanted_, [&](const Expr& e) { return e.same_as(wanted_[0]); });
  }

  // What cp.async cannot move is copied at once.
  void start_async(const Vector& first) {
    Expr size = plan_.other && plan_.src.widths[0] == plan_.vector ? leading_bytes() : Expr();
    auto by_vector = [&](int64_t e, int64_t width) {
      int64_t bytes = plan_.dtype().bytes(width);
      std::vector<ptx::Argument> args{pointer(plan_.dst, e, width), pointer(plan_.src, e, width),
                                      make_int(bytes)};
      if (size) {  // The instruction reads only so many bytes, and fills up with zeros.
        args[1] = unchecked_source(first, e);
        Expr part = minimum(maximum(size - plan_.dtype().bytes(e), 0), bytes);
        // A predicate is cheaper than a size, for which the assembler adjusts the address.
        args.emplace_back(plan_.mask ? logical_not(is_taken(0))
                                     : cast(width == plan_.vector ? size : part, u32));
      }
      b_.ptx(format("cp.async.{}.shared.global", bytes == 16 ? "cg" : "ca"), args);
    };
    Expr whole = is_whole(size ? plan_.dst : plan_.src);
    branch({&plan_.dst, &plan_.src}, plan_.src.widths, whole, by_vector, [&] {
      begin_read();
      stage(singly_);
      move(plan_.dst, plan_.dst.widths, false);
    });
  }

 private:
  using Access = std::function<void(int64_t e, int64_t width)>;

  // The size of the elements that are taken, if those are sure to be the vector's first.
  Expr leading_bytes() const {
    Expr whole = make_int(plan_.dtype().bytes(plan_.vector));
    if (plan_.mask && !std::ranges::all_of(wanted_, [&](auto& e) { return e.same_as(wanted_[0]); }))
      return {};
    if (!plan_.masks_bounds || plan_.vector == 1) return select(is_taken(0), whole, make_int(0));
    const Side& src = plan_.src;
    auto dim = size_t(std::ranges::find(src.dims, plan_.along) - src.dims.begin());
    const Expr& start = src.region.ranges[dim].min;
    if (!site_.facts.divides(plan_.vector, start) && !site_.facts.within(start, 0, INT64_MAX))
      return {};
    // Apart from the other dimensions' tests, this is the same for a whole column of vectors.
    Expr at = indices(src, 0)[dim];
    Expr count = minimum(maximum(as_index(src.region.buffer->shape[dim]) - at, 0), plan_.vector);
    Expr size = select(ge(at, 0), cast(count, i32) * plan_.dtype().bytes(), make_int(0));
    return select(named(b_, "inside", is_inside(src, 0, dim)), named(b_, "size", size),
                  make_int(0));
  }

  // It may lie outside the buffer. A multiple of the strides from the `first` vector's address is
  // cheaper than a product for each thread.
  Expr unchecked_source(const Vector& first, int64_t e) const {
    const ir::Buffer& buffer = plan_.src.region.buffer;
    if (buffer->layout || plan_.rows) return address_of(ir::element(buffer, indices(plan_.src, e)));
    Point from = follow(plan_.src.dims, first.slot_);
    Point to = follow(plan_.src.dims, advanced(slot_, e));
    Expr offset = make_int(0, i64);
    for (size_t d = 0; d < to.size(); ++d) {
      offset = offset + cast(site_.facts.simplify(to[d] - from[d]), i64) *
                            cast(layout_of(buffer).shard[d].stride, i64);
    }
    Expr start = b_.let("first", address_of(ir::element(buffer, first.indices(plan_.src, 0))));
    return address(buffer->dtype, start, offset);
  }

  Expr is_written(int64_t e) const {
    return plan_.other ? logical_and(is_real(e), is_inside(plan_.dst, e)) : is_taken(e);
  }

  Point advanced(Point point, int64_t e) const {
    if (e > 0) point[plan_.along] = point[plan_.along] + e;
    return point;
  }

  // As the user's functions count it.
  Point coordinate(int64_t e) const {
    return follow((plan_.dst.row_dim ? plan_.src : plan_.dst).dims, advanced(first_, e));
  }

  Point indices(const Side& side, int64_t e) const {
    Point point = follow(side.dims, advanced(first_, e));
    if (side.row_dim) std::ranges::copy(row_, point.begin() + int(*side.row_dim));
    for (size_t d = 0; d < point.size(); ++d)
      point[d] = as_index(start_along(side.region, d)) + point[d];
    return point;
  }

  Expr element(const Side& side, int64_t e) const {
    if (side.fragment) return side.fragment->element(advanced(slot_, e));
    return ir::subscripted(side.region.buffer, indices(side, e));
  }

  Expr pointer(const Side& side, int64_t e, int64_t width) const {
    // The lanes let the emulator check the vector's far end too.
    int lanes = side.dims.back() == plan_.along ? int(width) : 1;
    Expr checked = ir::subscripted(side.region.buffer, indices(side, e), lanes);
    Expr first = ir::element(side.region.buffer, indices(side, e));
    Expr at = address_of(first);
    return checked->args.size() > 2 ? with_args(at, {at[0], at[1], checked[2]}) : at;
  }

  Expr is_real(int64_t e) const {
    Expr real = exists_;
    Point point = advanced(first_, plan_.splits_vectors ? e : 0);
    for (size_t d : plan_.ragged)
      real = logical_and(real, lies_below(point[d], plan_.leader().region.ranges[d].extent));
    return real;
  }

  Expr is_inside(const Side& side, int64_t e, std::optional<size_t> ignored_dim = {}) const {
    Expr inside = make_bool(true);
    Point at = follow(side.dims, advanced(first_, plan_.splits_vectors ? e : 0));
    for (size_t d = 0; d < at.size(); ++d) {
      if (!may_pass_edge(side, d) || d == ignored_dim) continue;
      const Expr& offset = side.is_indexed(d) ? row_[d - *side.row_dim] : at[d];
      auto window = side.windows.find(d);
      inside = logical_and(inside, window != side.windows.end() && offset.dtype() == i32
                                       ? logical_and(ge(offset, window->second.first),
                                                     lt(offset, window->second.second))
                                       : lies_below(as_index(start_along(side.region, d)) + offset,
                                                    side.region.buffer->shape[d]));
    }
    return inside;
  }

  // As far as can be told without the row's index.
  Expr is_wanted(int64_t e) const {
    if (plan_.mask) return wanted_[e];
    return plan_.masks_bounds ? logical_and(is_real(e), is_inside(plan_.leader(), e)) : is_real(e);
  }

  Expr is_taken(int64_t e) const {
    if (!plan_.masks_bounds) return is_wanted(e);
    return logical_and(is_wanted(e), is_inside(plan_.src_leads ? plan_.dst : plan_.src, e));
  }

  // Only a function can leave a gap between two elements.
  Expr is_whole(const Side& side) const {
    if (&side == &plan_.dst && plan_.other)
      return plan_.splits_vectors ? logical_and(is_written(0), is_written(plan_.vector - 1))
                                  : is_written(0);
    if (is_all_or_nothing()) return is_taken(0);
    Expr whole = is_taken(0);
    for (int64_t e = plan_.mask ? 1 : plan_.vector - 1; e > 0 && e < plan_.vector; ++e) {
      if (!plan_.mask || !wanted_[e].same_as(wanted_[e - 1]))
        whole = logical_and(whole, is_taken(e));
    }
    return whole;
  }

  Expr is_aligned(const Side& side, int64_t width) const {
    if (width == 1 || (width <= side.aligned && side.is_trusted)) return make_bool(true);
    const ir::Buffer& buffer = side.region.buffer;
    Expr at =
        width <= side.aligned ? buffer->data : address_of(ir::element(buffer, indices(side, 0)));
    return eq(cast(reinterpret(at, u64), u32) & (plan_.dtype().bytes(width) - 1), 0);
  }

  // Takes the first of `widths` at which the sides are aligned, if the vector is `whole`.
  void branch(const std::vector<const Side*>& sides, Widths widths, const Expr& whole,
              const Access& by_vector, const ir::Builder::Body& by_elements) {
    if (widths.empty()) return by_elements();
    int64_t width = widths[0];
    Expr fits = whole;
    for (const Side* side : sides) fits = logical_and(fits, is_aligned(*side, width));
    auto vectors = [&] {
      for (int64_t e = 0; e < plan_.vector; e += width) by_vector(e, width);
    };
    if (is_int(fits, 1)) return vectors();
    b_.if_(fits, vectors, [&] { branch(sides, widths.subspan(1), whole, by_vector, by_elements); });
  }

  DType word_dtype() const { return {DType::UInt, uint16_t(plan_.word_bits())}; }
  DType bits_dtype() const { return {DType::UInt, uint16_t(plan_.bits())}; }
  int64_t per_word() const { return plan_.word_bits() / plan_.bits(); }

  Exprs packed(const Exprs& values) const {
    Exprs words(values.size() / per_word(), make_int(0, word_dtype()));
    for (int64_t e = 0; e < std::ssize(values); ++e) {
      Expr bits = plan_.dtype().is_bool() ? values[e] : reinterpret(values[e], bits_dtype());
      Expr& word = words[e / per_word()];
      Expr part = cast(bits, word_dtype());
      word = e % per_word() == 0 ? part : word | (part << e % per_word() * plan_.bits());
    }
    return words;
  }

  Exprs words_of(int64_t e, int64_t width) const {
    return {words_.begin() + e / per_word(), words_.begin() + (e + width) / per_word()};
  }

  void stage(const Exprs& words) {
    for (size_t w = 0; w < words_.size(); ++w) b_.store(words_[w], words[w]);
  }

  void write_elements() {
    for (int64_t e = 0; e < plan_.vector; ++e) {
      b_.when(is_written(e), [&] {
        if (plan_.reduce.empty()) return b_.store(element(plan_.dst, e), values_[e]);
        combine(b_, plan_.reduce, element(plan_.dst, e), values_[e], site_);
      });
    }
  }

  const GuardedCopy& plan_;
  const Site& site_;
  Emitter& b_;
  Point slot_;   // Where the loops are.
  Point first_;  // In the leader's region.
  Expr exists_;
  Exprs wanted_;
  Exprs row_;
  Exprs values_;
  Exprs words_;  // The same bits.
  // What the words are when they are read element by element, and when none is taken.
  Exprs singly_;
  Exprs others_;
};

// One test for the whole batch keeps the usual accesses together. Predicated alternatives among
// them would write the same registers, and make each wait for the loads before it.
void move_batch(std::vector<Vector>& batch, const Side& side, Emitter& b) {
  auto move = [&](Widths widths, bool is_usual) {
    for (Vector& vector : batch) vector.move(side, widths, is_usual);
  };
  if (side.widths.empty()) return move({}, false);
  Expr first = batch[0].is_usual(side);
  Expr all = first;
  for (const Vector& vector : batch) {
    if (Expr usual = vector.is_usual(side); !equal(usual, first)) all = logical_and(all, usual);
  }
  if (is_int(all, 1)) return move(side.widths, true);
  // If they all have one test, none is left that fits the first width.
  Widths rest = Widths(side.widths).subspan(all.same_as(first) ? 1 : 0);
  b.if_(all, [&] { move(side.widths, true); }, [&] { move(rest, false); });
}

Point point_at(const LoopNest& nest, Expr index) {
  Point point(nest.rank, make_int(0));
  for (size_t i = nest.loops.size(); i-- > 0;) {
    const auto& [dim, extent, weight] = nest.loops[i];
    Expr digit = i == 0 ? index : floormod(index, extent);
    point[dim] = point[dim] + cast(digit, extent.dtype()) * weight;
    index = floordiv(index, extent);
  }
  return point;
}

void emit_vectors(GuardedCopy plan, const Site& site, Emitter& b) {
  // The CUDA compiler would read these again after each access.
  for (Side* side : {&plan.dst, &plan.src}) {
    for (ir::Range& range : side->region.ranges) {
      for (Expr* bound : {&range.min, &range.extent}) {
        if ((*bound)->effect != Effect::none) *bound = b.let("bound", *bound);
      }
    }
    if (plan.masks_bounds || (plan.other && side == &plan.dst)) find_windows(*side, b);
  }
  const LoopNest& nest = plan.nest;
  Expr total = make_int(1, i64);
  for (const LoopNest::Loop& loop : nest.loops) total = total * cast(loop.extent, i64);
  total = site.facts.simplify(total);
  if (is_int(total, 0)) return;
  total =
      named(b, "vectors", site.facts.within(total, 0, INT32_MAX / 2) ? cast(total, i32) : total);
  bool even = as_int(total) && *as_int(total) % nest.threads == 0;

  auto run_batch = [&](const Expr& first_turn, int64_t count) {
    std::vector<Vector> batch;
    batch.reserve(count);
    for (int64_t i = 0; i < count; ++i) {
      Expr index = cast(first_turn + i, total.dtype());
      bool is_unrolled = is_constant(index);
      if (nest.threads > 1) index = index * nest.threads + nest.thread;
      if (nest.threads > 1 && !is_unrolled) index = b.let("index", index);
      // Unrolled turns then differ by constants, which need no registers.
      Point point = point_at(nest, index);
      for (Expr& at : point) at = site.facts.simplify(at);
      Expr exists = even ? plan.takes_part : logical_and(plan.takes_part, lt(index, total));
      batch.emplace_back(plan, point, named(b, "exists", exists), site, b);
    }
    if (!plan.is_async) {
      for (Vector& vector : batch) vector.begin_read();
      if (plan.src.space() != Space::local) move_batch(batch, plan.src, b);
    }
    if (plan.barrier) b.evaluate(plan.barrier);
    if (!plan.is_async) return move_batch(batch, plan.dst, b);
    for (Vector& vector : batch) vector.start_async(batch[0]);
  };
  int64_t batch = nest.in_registers ? kRegisterBatch : kMemoryBatch;
  auto in_loop = [&](const Expr& round) { run_batch(round * batch, batch); };
  if (!as_int(total))
    return b.serial(ceildiv(total, make_int(nest.threads * batch, total.dtype())), in_loop);
  int64_t turns = (*as_int(total) + nest.threads - 1) / nest.threads;
  if (plan.is_async && turns <= kAsyncBatch) batch = turns;
  int64_t rounds = plan.deferred || turns <= batch ? 0 : turns / batch;
  bool unrolls = nest.in_registers && rounds <= kMaxUnrolledRounds;
  if (rounds > 0)
    b.serial(make_int(rounds, total.dtype()), in_loop, unrolls ? ir::For::kUnrollFully : 0);
  if (turns > rounds * batch) run_batch(make_int(rounds * batch), turns - rounds * batch);
}

// The lowest address of a region without a layout, and the one after its highest.
std::pair<Expr, Expr> addresses_of(const ir::Region& region) {
  int64_t bytes = region.buffer->dtype.bytes();
  Expr low = cast(reinterpret(address_of(first_element(region)), u64), i64);
  Expr high = low + bytes;
  layout::Layout layout = layout_of(region.buffer);
  for (size_t d = 0; d < region.ranges.size(); ++d) {
    Expr reach = (cast(region.ranges[d].extent, i64) - 1) * cast(layout.shard[d].stride, i64);
    low = low + minimum(reach, 0) * bytes;
    high = high + maximum(reach, 0) * bytes;
  }
  return {low, high};
}

}  // namespace

void emit_guarded(const GuardedCopy& plan, const Site& site, Emitter& b) {
  if (!plan.in_order) return emit_vectors(plan, site, b);
  auto [dst_low, dst_high] = addresses_of(plan.dst.region);
  auto [src_low, src_high] = addresses_of(plan.src.region);
  b.if_(
      logical_or(le(dst_high, src_low), le(src_high, dst_low)),
      [&] { emit_vectors(plan, site, b); }, [&] { plan.in_order(b); });
}

}  // namespace ws::tile::guarded
