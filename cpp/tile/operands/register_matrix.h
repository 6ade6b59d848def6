// The shapes of MMA operands, and those operands that lie in registers.
#pragma once

#include <array>

#include "tile/operands/fragment.h"
#include "tile/variant/call.h"

namespace ws::tile {

bool is_fp8(DType dtype);
// As an MMA instruction spells it, such as "bf16".
std::string type_name(DType dtype);

// Declines unless `is_AB_tf32=` says what the dtype of A does.
std::optional<Refusal> check_tf32(const Call& call, DType a);

// The two dimensions of a region whose extent is not 1, swapped if it is `transposed`.
struct MatrixShape {
  std::array<size_t, 2> dims;
  std::array<int64_t, 2> extents;
};
OrReason<MatrixShape> matrix_shape(const ir::Region& region, bool transposed, const Site& site);

// Every register operand of mma and wgmma gives element (r, c) to lane 4 * (r % 8) + c / run % 4.
// For B, a row is an index of N and a column an index of K.
struct RegisterMatrix {
  // One of its two dimensions.
  struct Side {
    size_t dim;
    std::vector<int64_t> warps;  // For each index, how many warps on it lies.
    std::vector<int64_t> held;   // The indices that thread 0 has, rising.

    int64_t extent() const { return std::ssize(warps); }
  };

  Fragment fragment;
  Side rows;
  Side columns;

  // The Load of the calling thread's element in the row-th of its rows and the column-th of its
  // columns.
  Expr at(int64_t row, int64_t column) const;
  // Whether each `count` of a thread's columns are adjacent and aligned in its storage.
  bool packs(int64_t count, const Site& site) const;
  // The Load of the uint32 that starts at that element, if the matrix `packs` so many.
  Expr word(int64_t row, int64_t column) const;
};

OrReason<RegisterMatrix> register_matrix(const ir::Region& region, bool transposed, int64_t run,
                                         const Site& site);

}  // namespace ws::tile
