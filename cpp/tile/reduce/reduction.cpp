#include "tile/reduce/reduction.h"

#include <cmath>

#include "arith/range.h"
#include "arith/sizes.h"
#include "expr/ops.h"
#include "ir/intrinsics/define.h"
#include "support/error.h"
#include "support/float_format.h"
#include "tile/operands/scratch.h"
#include "tile/operands/tile.h"

namespace ws::tile {
namespace {

using layout::Shape;

// The reduction of nothing: 0, or the finite value that loses to every other.
Expr empty_value(Op op, DType dtype) {
  if (op == Op::Add) return make_int(0, dtype);
  if (dtype.is_float()) {
    double largest = largest_finite(float_format(dtype));
    return make_float(op == Op::Max ? -largest : largest, dtype);
  }
  arith::Range range = arith::range_of(dtype);
  return arith::make_constant(op == Op::Max ? range.min : range.max, dtype);
}

std::vector<bool> reduced_dimensions(const Argument& axes, const ir::Region& src) {
  auto rank = std::ssize(src.ranges);
  std::vector<bool> reduced(rank);
  for (const Argument& axis : axes.is_list() ? axes.list() : std::vector{axes}) {
    int64_t given = axis.integer(-1);
    if (given < -rank || given >= rank) {
      throw CompileError(
          format("a region of {} has {} dimensions, so no axis {}", src.buffer->name, rank, given));
    }
    if (reduced[(given + rank) % rank])
      throw CompileError(format("axes= names axis {} twice", given));
    reduced[(given + rank) % rank] = true;
  }
  return reduced;
}

// `dst` has every dimension of `src`, each in its place.
std::optional<Following> in_place(const Reduction& reduction, const Shape& dst, const Shape& src,
                                  bool allow_partial) {
  if (dst.size() != src.size()) return std::nullopt;
  Following following(dst.size());
  for (size_t d = 0; d < dst.size(); ++d) {
    bool fits = reduction.reduced[d] ? allow_partial || is_int(dst[d], 1)
                                     : arith::same_size(dst[d], src[d]);
    if (!fits) return std::nullopt;
    if (!reduction.reduced[d]) following[d] = d;
  }
  return following;
}

std::vector<size_t> long_kept_dimensions(const Reduction& reduction, const Shape& src) {
  std::vector<size_t> kept = long_dimensions(src);
  std::erase_if(kept, [&](size_t d) { return reduction.reduced[d]; });
  return kept;
}

// Of the whole tile, into one element that each thread has for itself.
OrReason<Reduction> whole_reduction_of(const Call& call, const Site& site) {
  std::string word = call.operand("op").word({"sum", "max", "min", "argmax", "argmin"}, "sum");
  Op op = word == "sum" ? Op::Add : word.ends_with("max") ? Op::Max : Op::Min;
  Reduction reduction{op, call.region("dst"), call.region("src")};
  reduction.reduced.assign(reduction.src.ranges.size(), true);
  reduction.accumulate = make_bool(false);
  reduction.finds_index = word.starts_with("arg");
  const ir::BufferNode& dst = *reduction.dst.buffer;
  if (dst.space() != Space::local || is_distributed(reduction.dst) ||
      storage_elements(reduction.dst.buffer) != 1) {
    return decline("needs {} to be a local buffer of one element", dst.name);
  }
  check_bounds(reduction.src, site);
  if (auto refusal = check_plain_elements(reduction.src.buffer)) return *refusal;
  DType from = reduction.src.buffer->dtype;
  bool fits = reduction.finds_index ? dst.dtype == dtypes::i32
              : from.is_float()     ? dst.dtype.is_float() && dst.dtype.bits >= from.bits
              : op == Op::Add || from.is_bool() ? dst.dtype.is_integer()
                                                : dst.dtype == from;
  if (!fits) return decline("cannot keep the {} of {} in {}", word, from, dst.dtype);
  return reduction;
}

// redux.sync takes integers. A float goes as one that sorts alike, and a NaN as the one that loses
// to all others, which comes back as a NaN.
Expr reduced_over_warp(Emitter& b, Op op, const Expr& value, const Expr& members) {
  using namespace dtypes;
  if (value.dtype().is_integer()) {
    std::string opcode = format("redux.sync.{}.{}32",
                                op == Op::Add   ? "add"
                                : op == Op::Max ? "max"
                                                : "min",
                                value.dtype().is_signed() ? 's' : 'u');
    return ir::ptx_value(b, opcode, value.dtype(), {value, members});
  }
  auto flipped = [](const Expr& bits) { return bits ^ ((bits >> 31) & INT32_MAX); };
  Expr key = select(ir::intrinsic("isnan", {value}), empty_value(op, i32),
                    flipped(reinterpret(value, i32)));
  return reinterpret(flipped(reduced_over_warp(b, op, key, members)), f32);
}

}  // namespace

DType Reduction::working() const {
  DType dtype = (finds_index ? src : dst).buffer->dtype;
  return dtype.is_float() ? promote(dtype, dtypes::f32) : dtype.is_bool() ? dtypes::i32 : dtype;
}

Expr Reduction::identity() const {
  if (!working().is_float()) return empty_value(op, working());
  return make_float(op == Op::Add ? -0.0 : std::nan(""), working());
}

Expr Reduction::fold(Emitter& b, const LoopNest& nest, const Point& origin,
                     const std::function<Expr(const Point&)>& element) const {
  Expr total = b.scalar("total", working());
  b.store(total, identity());
  nest.run(b, origin, [&](const Point& point, const Expr&) {
    b.store(total, binary(op, total, cast(element(point), working())));
  });
  return total;
}

Expr Reduction::result(const Expr& target, const Expr& total, const Expr& count) const {
  Expr alone = select(gt(count, 0), total, cast(empty_value(op, target.dtype()), working()));
  return cast(if_then_else(accumulate, binary(op, cast(target, working()), total), alone),
              target.dtype());
}

void combine_lanes(Emitter& b, Op op, const Expr& total, int64_t distances, const Expr& members) {
  DType dtype = total.dtype();
  if (distances == kWarpSize - 1 && dtype.bits == 32 && (op != Op::Add || dtype.is_integer()))
    return b.store(total, reduced_over_warp(b, op, total, members));
  for (int64_t distance = 1; distance < kWarpSize; distance *= 2) {
    if ((distances & distance) == 0) continue;
    Expr other = ir::intrinsic("cuda.__shfl_xor_sync", {members, total, make_int(distance)});
    b.store(total, binary(op, total, b.let("other", other)));
  }
}

OrReason<Reduction> reduction_of(const Call& call, std::optional<Space> space, const Site& site) {
  if (call.op() == "reduce_into") return whole_reduction_of(call, site);
  Op op = call.op() == "sum" ? Op::Add : call.op() == "max" ? Op::Max : Op::Min;
  Reduction reduction{op, call.region("dst"), call.region("src")};
  reduction.reduced = reduced_dimensions(call.operand("axes"), reduction.src);
  reduction.accumulate = as_condition(call.operand("accum").value_or(make_bool(false)));
  for (const ir::Region* region : {&reduction.dst, &reduction.src}) {
    check_bounds(*region, site);
    if (!space || region->buffer->space() == space) continue;
    return decline("needs both regions in {} memory; {} is {}", *space, region->buffer->name,
                   region->buffer->scope);
  }
  if (auto refusal = check_one_place(reduction.dst.buffer)) return *refusal;
  if (repeats_elements(reduction.dst, site)) {
    return decline("needs a place for each result; {} repeats its elements",
                   reduction.dst.buffer->name);
  }
  DType dtype = reduction.src.buffer->dtype;
  if (dtype != reduction.dst.buffer->dtype) {
    return decline("needs one dtype, not {} and {}", reduction.dst.buffer->dtype, dtype);
  }
  if (!arith::is_word(dtype) && (!dtype.is_float() || dtype.is_vector())) {
    return decline("reduces floats and integers of up to 64 bits, not {}", dtype);
  }
  return reduction;
}

OrReason<Following> kept_dimensions(const Reduction& reduction, bool allow_partial,
                                    const Site& site) {
  Shape dst = shape_of(reduction.dst, site);
  Shape src = shape_of(reduction.src, site);
  if (auto following = in_place(reduction, dst, src, allow_partial)) return *following;
  std::vector<size_t> kept = long_kept_dimensions(reduction, src);
  if (auto following = line_up(dst, src, kept)) return *following;
  return decline("needs {} to have the extents ({}) that axes= keeps of {}; it has {}",
                 reduction.dst.buffer->name,
                 join(kept, ", ", [&](size_t d) { return to_text(src[d]); }),
                 layout::shape_text(src), layout::shape_text(dst));
}

OrReason<Locator> locator_of(const Reduction& reduction, const Site& site) {
  auto following = kept_dimensions(reduction, false, site);
  if (following) {
    return Locator([dst = reduction.dst, dims = *following](const Point& point) {
      return element_at(dst, follow(dims, point));
    });
  }
  Shape shape = shape_of(reduction.dst, site);
  std::vector<size_t> long_dims = long_dimensions(shape);
  LoopNest kept = row_major_loops(reduction.src, site).over(reduction.reduced, false);
  if (long_dims.size() != 1 || !arith::same_size(shape[long_dims[0]], kept.size()))
    return following.refusal();
  return Locator([dst = reduction.dst, dim = long_dims[0], kept](const Point& point) {
    Point flat(dst.ranges.size(), make_int(0));
    for (const LoopNest::Loop& loop : kept.loops)
      flat[dim] = flat[dim] * loop.extent + point[loop.dim];
    return element_at(dst, flat);
  });
}

OrReason<bool> must_defer(const Reduction& reduction, const LoopNest& kept, const Site& site) {
  bool overlaps = site.aliases().may_overlap(reduction.dst, reduction.src);
  if (!overlaps || can_defer(kept)) return overlaps;
  return decline("cannot hold {} results a thread until it has read {}, which may overlap them",
                 kept.turns(), reduction.src.buffer->name);
}

}  // namespace ws::tile
