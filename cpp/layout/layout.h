// Tile layouts: where each element of a tile lives, in memory and among threads.
//
// A layout has no shape of its own. To place an element, flatten its coordinate in row-major
// order and write that number in the mixed radix of the shard extents, last digit fastest. Each
// digit, times its stride, moves the element along that iter's axis. So on a 32 x 4 tile,
//
//   S[(2, 16, 4) : (4, 1 @ laneid, 1)]
//
// gives element (r, c) to lane r % 16, which keeps it in slot 4 * (r // 16) + c. Replica iters
// name further copies of every element. Any number may be a run-time value, and none needs to be
// a power of two.
//
// Misuse throws CompileError. algebra.h makes layouts from layouts, and named.h has the hardware's.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "expr/expr.h"
#include "layout/axis.h"
#include "layout/swizzle.h"

namespace ws::layout {

inline constexpr size_t kMaxIters = 64;

using Shape = std::vector<Expr>;
// An axis that is absent is at 0.
using Position = std::map<Axis, Expr>;

struct Iter {
  Expr extent;
  Expr stride;  // In elements on a memory axis.
  Axis axis = Axis::m;
};
using Iters = std::vector<Iter>;

struct Layout {
  Iters shard;
  Iters replica;
  Position offset;
  std::optional<Swizzle> swizzle;  // Of the position on `m`, offset included.
};

// Checks a layout from outside: integers without effects, and a swizzle only over `m`.
Layout checked(Layout layout);
Layout row_major(const Shape& shape);
Iter make_iter(int64_t extent, int64_t stride, Axis axis = Axis::m);
Shape make_shape(const std::vector<int64_t>& extents);
Expr product(const Shape& shape);

// The position of the element with a flat index, with a coordinate in `shape`, or with one digit
// for each shard iter. Replicas are left out. The first digit is not reduced modulo its extent.
Position apply(const Layout& layout, const Expr& index);
Position apply(const Layout& layout, const std::vector<Expr>& coordinate, const Shape& shape);
Position apply_digits(const Layout& layout, const std::vector<Expr>& digits);
// Adds to `position` the steps that the digits of `index` take along `iters`.
void advance(Position& position, const Iters& iters, const Expr& index);
void advance(Position& position, Axis axis, const Expr& distance);
Expr along(const Position& position, Axis axis);

// The number of elements; with an axis, the product of the shard extents on it.
Expr size(const Layout& layout, std::optional<Axis> axis = {});
// One more than the last position on an axis; by default, on all memory axes together.
Expr span(const Layout& layout, std::optional<Axis> axis = {});
// Every axis that an iter or an offset names, in the order of the enumeration.
std::vector<Axis> axes_of(const Layout& layout);
bool has_thread_axes(const Layout& layout);
// The levels that the thread axes cover. Throws unless they form one chain.
std::optional<ScopePair> scope(const Layout& layout);

// The same iters, offsets and swizzle. Compare canonical forms to compare mappings.
bool equal(const Layout& a, const Layout& b);
// Whether two layouts agree in everything but their numbers.
bool same_head(const Layout& a, const Layout& b);
Layout map_exprs(Layout layout, const std::function<Expr(const Expr&)>& change);

// As the language writes it, with `prefix` before each of its names.
std::string spell(const Layout& layout, std::string_view prefix,
                  const std::function<std::string(const Expr&)>& spell_number);
std::string to_text(const Layout& layout);
// Such as "(128, 64)".
std::string shape_text(const Shape& shape);

}  // namespace ws::layout
