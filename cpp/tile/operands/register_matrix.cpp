#include "tile/operands/register_matrix.h"

#include "expr/ops.h"
#include "support/float_format.h"

namespace ws::tile {
namespace {

// The side along `dim`, if index x is in lane x / run % count * pitch.
std::optional<RegisterMatrix::Side> side_of(const Fragment& fragment, size_t dim, int64_t run,
                                            int64_t count, int64_t pitch) {
  RegisterMatrix::Side side{dim, fragment.owners(dim)};
  if (side.extent() % (run * count) != 0) return std::nullopt;
  for (int64_t x = 0; x < side.extent(); ++x) {
    if (side.warps[x] % kWarpSize != x / run % count * pitch) return std::nullopt;
    if (side.warps[x] == 0) side.held.push_back(x);
    side.warps[x] /= kWarpSize;
  }
  return side;
}

Expr distance_to(const RegisterMatrix& matrix, int64_t row, int64_t column) {
  Indices at(matrix.fragment.tile.shape.size());
  at[matrix.rows.dim] = matrix.rows.held[row];
  at[matrix.columns.dim] = matrix.columns.held[column];
  if (has_constant_strides(matrix.fragment.tile.layout().shard))
    return make_int(distance_of(matrix.fragment.slots, at));
  return matrix.fragment.distance(layout::make_shape(at));
}

}  // namespace

bool is_fp8(DType dtype) { return dtype == dtypes::e4m3 || dtype == dtypes::e5m2; }

std::string type_name(DType dtype) {
  if (dtype.is_integer()) return format("{}{}", dtype.is_signed() ? 's' : 'u', dtype.bits);
  return std::string(float_format(dtype).name);
}

std::optional<Refusal> check_tf32(const Call& call, DType a) {
  bool tf32 = call.option("is_AB_tf32").flag();
  if (tf32 == (a == dtypes::f32)) return std::nullopt;
  return decline(tf32
                     ? "takes is_AB_tf32=True only with float32 operands"
                     : "multiplies float32 as TF32, with 10 bits of mantissa; say is_AB_tf32=True");
}

OrReason<MatrixShape> matrix_shape(const ir::Region& region, bool transposed, const Site& site) {
  check_bounds(region, site);
  layout::Shape shape = shape_of(region, site);
  std::vector<size_t> dims = long_dimensions(shape);
  if (dims.size() != 2 || as_int(shape[dims[0]]) <= 0 || as_int(shape[dims[1]]) <= 0) {
    return decline("needs two constant extents above 1; the region of {} is {}",
                   region.buffer->name, layout::shape_text(shape));
  }
  if (transposed) std::swap(dims[0], dims[1]);
  return MatrixShape{{dims[0], dims[1]}, {*as_int(shape[dims[0]]), *as_int(shape[dims[1]])}};
}

Expr RegisterMatrix::at(int64_t row, int64_t column) const {
  return fragment.tile.element(distance_to(*this, row, column));
}

bool RegisterMatrix::packs(int64_t count, const Site& site) const {
  return run_along(fragment.tile, columns.dim, 1, site) % count == 0;
}

Expr RegisterMatrix::word(int64_t row, int64_t column) const {
  return fragment.tile.word(distance_to(*this, row, column), 32);
}

OrReason<RegisterMatrix> register_matrix(const ir::Region& region, bool transposed, int64_t run,
                                         const Site& site) {
  auto fragment = fragment_of(region, site);
  if (!fragment) return fragment.refusal();
  auto shape = matrix_shape(region, transposed, site);
  if (!shape) return shape.refusal();
  auto rows = side_of(*fragment, shape->dims[0], 1, 8, 4);
  auto columns = side_of(*fragment, shape->dims[1], run, 4, 1);
  if (rows && columns) return RegisterMatrix{*fragment, *rows, *columns};
  return decline(
      "needs {} in fragments, with indices i of dimension {} and j of dimension {} in lane "
      "4 * (i % 8) + j // {} % 4; it is {}",
      region.buffer->name, shape->dims[0], shape->dims[1], run, layout_of(region.buffer));
}

}  // namespace ws::tile
