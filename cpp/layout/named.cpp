#include "layout/named.h"

#include <algorithm>
#include <bit>

#include "layout/algebra.h"
#include "support/error.h"

namespace ws::layout {
namespace {

constexpr int64_t kAtomRows = 8;

int bits_of(DType dtype) { return dtype.storage_bits() * dtype.lanes; }

// How many elements fill `bits`.
int64_t elements_in(int bits, DType dtype) {
  if (dtype.is_number() && bits % bits_of(dtype) == 0) return bits / bits_of(dtype);
  throw CompileError(
      format("this layout packs elements into {} bits, and {} does not fit", bits, dtype));
}

int64_t atom_width(DType dtype, int64_t mode) {
  if (mode >= 0 && mode <= 3) return elements_in(128, dtype) << mode;
  throw CompileError(
      format("a swizzle mode is 0 (none), 1 (32B), 2 (64B) or 3 (128B), not {}", mode));
}

Swizzle atom_swizzle(DType dtype, int64_t mode) {
  return {std::countr_zero(uint64_t(elements_in(128, dtype))), int(mode), 3};
}

// Sixteen rows for each of `warps`. Four lanes share a row and take `run` adjacent elements each,
// then the same eight rows further down, and then move along the row.
Layout row_fragments(const Extents& shape, int64_t warps, int64_t run) {
  auto [rows, cols] = matrix_shape(shape);
  int64_t steps = count_of(4 * run, cols, "the number of columns");
  Layout layout{{make_iter(count_of(16 * warps, rows, "the number of rows"), cols / 2),
                 make_iter(warps, 1, Axis::wid_in_wg), make_iter(2, run),
                 make_iter(8, 4, Axis::laneid), make_iter(steps, 2 * run),
                 make_iter(4, 1, Axis::laneid), make_iter(run, 1)}};
  return canonicalize(layout);
}

Layout one_lane_per_row(int64_t rows, int64_t cols, int64_t per_word) {
  if (rows == 128) return wg_local_layout(cols);
  if (per_word != 1) throw CompileError("a 32x32b tile of 64 rows holds only 32-bit elements");
  return {{make_iter(64, 1, Axis::tid_in_wg), make_iter(2, 64, Axis::tid_in_wg),
           make_iter(cols / 2, 1)}};
}

// The shapes 16x64b, 16x128b and 16x256b, which take 1, 2 or 4 registers for each repeat.
Layout sixteen_lane_atom(int64_t rows, int64_t repeats, int64_t registers, int64_t per_word) {
  int64_t per_repeat = registers * per_word;
  Iter eighth_row = registers == 1 ? make_iter(2, 1, Axis::laneid) : make_iter(2, per_repeat / 2);
  Iter lanes = registers == 1 ? make_iter(2, 2, Axis::laneid) : make_iter(4, 1, Axis::laneid);
  return canonicalize(
      {{make_iter(4, 1, Axis::wid_in_wg), make_iter(rows / 64, repeats * per_repeat), eighth_row,
        make_iter(8, 4, Axis::laneid), make_iter(repeats, per_repeat), lanes,
        make_iter(registers == 4 ? 2 * per_word : per_word, 1)}});
}

}  // namespace

int64_t count_of(int64_t unit, int64_t extent, std::string_view what) {
  constexpr int64_t kLargest = int64_t{1} << 24;
  if (extent > kLargest)
    throw CompileError(format("{} is {}; the limit is {}", what, extent, kLargest));
  if (extent > 0 && extent % unit == 0) return extent / unit;
  throw CompileError(format("{} must be {}, not {}", what,
                            unit == 1 ? "positive" : format("a positive multiple of {}", unit),
                            extent));
}

std::pair<int64_t, int64_t> matrix_shape(const Extents& shape) {
  if (shape.size() == 2) return {shape[0], shape[1]};
  throw CompileError(format("expected (rows, columns), not the shape ({})", join(shape, ", ")));
}

Extents mma_atom_shape(DType dtype, int64_t mode, size_t rank) {
  Extents shape(std::max<size_t>(rank, 2) - 2, 1);
  shape.insert(shape.end(), {kAtomRows, atom_width(dtype, mode)});
  return shape;
}

Layout mma_atom_layout(DType dtype, int64_t mode) {
  return {.shard = {make_iter(kAtomRows * atom_width(dtype, mode), 1)},
          .swizzle = atom_swizzle(dtype, mode)};
}

Layout mma_shared_layout(DType dtype, int64_t mode, const Extents& shape) {
  int64_t width = atom_width(dtype, mode);
  auto [rows, cols] =
      matrix_shape({shape.end() - std::min<ptrdiff_t>(2, std::ssize(shape)), shape.end()});
  Layout layout = row_major(make_shape(shape));
  if (mode == 0 && cols % width != 0) return layout;
  std::string tile = format("a {} tile with the {}-byte swizzle", dtype, 16 << mode);
  int64_t blocks = count_of(width, cols, "the number of columns of " + tile);
  count_of(mode == 0 ? 1 : kAtomRows, rows, "the number of rows of " + tile);
  layout.shard.resize(shape.size() - 2);
  layout.shard.push_back(make_iter(rows, width));
  if (blocks > 1) layout.shard.push_back(make_iter(blocks, rows * width));
  layout.shard.push_back(make_iter(width, 1));
  if (mode != 0) layout.swizzle = atom_swizzle(dtype, mode);
  return layout;
}

std::optional<int> swizzle_mode(const std::optional<Swizzle>& swizzle, DType dtype) {
  if (!swizzle || swizzle->swizzle_len == 0) return 0;
  int mode = swizzle->swizzle_len;
  bool matches = mode <= 3 && 128 % bits_of(dtype) == 0 && *swizzle == atom_swizzle(dtype, mode);
  return matches ? std::optional(mode) : std::nullopt;
}

Layout wg_local_layout(int64_t cols, int64_t rows) {
  if (count_of(1, rows, "the number of rows") > 128) {
    throw CompileError(format("a warpgroup has 128 threads, too few for {} rows", rows));
  }
  return {{make_iter(rows, 1, Axis::tid_in_wg),
           make_iter(count_of(1, cols, "the number of columns"), 1)}};
}

Layout mma_fragment_layout(std::string_view operand, const Extents& shape, DType dtype) {
  if (operand == "C" || operand == "D") return row_fragments(shape, 1, 2);
  int64_t run = elements_in(32, dtype);
  if (operand == "A") return row_fragments(shape, 1, run);
  if (operand != "B") {
    throw CompileError(format("mma has the operands A, B, C and D, not '{}'", operand));
  }
  auto [k, n] = matrix_shape(shape);
  return canonicalize(
      {{make_iter(count_of(4 * run, k, "K"), run), make_iter(4, 1, Axis::laneid), make_iter(run, 1),
        make_iter(count_of(8, n, "N"), k / 4), make_iter(8, 4, Axis::laneid)}});
}

Layout wgmma_fragment_layout(std::string_view operand, const Extents& shape, DType dtype) {
  if (operand == "C" || operand == "D") return row_fragments(shape, 4, 2);
  if (operand == "A") return row_fragments(shape, 4, elements_in(32, dtype));
  throw CompileError(format("wgmma keeps only A and D in registers, not '{}'", operand));
}

Layout tcgen05_atom_layout(std::string_view name, const Extents& shape, DType dtype) {
  auto [rows, cols] = matrix_shape(shape);
  if (bits_of(dtype) != 16 && bits_of(dtype) != 32) {
    throw CompileError(format("tcgen05 register tiles hold 16- or 32-bit elements, not {}", dtype));
  }
  if (rows != 64 && rows != 128) {
    throw CompileError(format("a tcgen05 register tile has 64 or 128 rows, not {}", rows));
  }
  int64_t registers = name == "16x256b" ? 4 : name == "16x128b" ? 2 : 1;
  if (registers == 1 && name != "16x64b" && name != "32x32b") {
    throw CompileError(format("'{}' is not one of 32x32b, 16x64b, 16x128b and 16x256b", name));
  }
  int64_t per_word = elements_in(32, dtype);
  int64_t words = name == "32x32b" && rows == 128 ? 1 : 2 * registers;
  int64_t repeats = count_of(words * per_word, cols, "the number of columns");
  if (!std::has_single_bit(uint64_t(repeats)) || repeats * registers > 128) {
    throw CompileError(format("{} columns of {} need {}.x{}; the count is a power of two up to {}",
                              cols, dtype, name, repeats, 128 / registers));
  }
  return name == "32x32b" ? one_lane_per_row(rows, cols, per_word)
                          : sixteen_lane_atom(rows, repeats, registers, per_word);
}

}  // namespace ws::layout
