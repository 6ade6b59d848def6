#include "emulator/instructions/matrix/product.h"

#include <array>
#include <cstring>

#include "emulator/wide_vectors.h"

namespace ws::emulator {
namespace {

constexpr int kBlock = 8;
using BlockRow = float __attribute__((vector_size(kBlock * sizeof(float))));

// An 8 x 8 block of the accumulator stays in vector registers for the whole of K.
void multiply_into(Matrix& product, const Matrix& a, const Matrix& b) {
  for (int row = 0; row < product.rows(); row += kBlock) {
    for (int column = 0; column < product.columns(); column += kBlock) {
      std::array<BlockRow, kBlock> acc{};
      for (int k = 0; k < a.rows(); ++k) {
        BlockRow right;
        std::memcpy(&right, b[k] + column, sizeof right);
#pragma GCC unroll 8
        for (int i = 0; i < kBlock; ++i) acc[i] += a[k][row + i] * right;
      }
#pragma GCC unroll 8
      for (int i = 0; i < kBlock; ++i) {
        std::memcpy(product[row + i] + column, &acc[i], sizeof(BlockRow));
      }
    }
  }
}

}  // namespace

Matrix multiply(const Matrix& a, const Matrix& b) {
  Matrix product(a.columns(), b.columns());
  vectorized([&] { multiply_into(product, a, b); });
  product.inherit_doubts(a, b);
  return product;
}

Matrix count_differences(const Matrix& a, const Matrix& b) {
  Matrix counts(a.columns(), b.columns());
  for (int k = 0; k < a.rows(); ++k) {
    for (int row = 0; row < counts.rows(); ++row) {
      for (int column = 0; column < counts.columns(); ++column) {
        counts[row][column] += a[k][row] != b[k][column] ? 1 : 0;
      }
    }
  }
  counts.inherit_doubts(a, b);
  return counts;
}

Matrix multiply_sparse(const Matrix& a, const Matrix& b, const Matrix& steps) {
  Matrix product(a.columns(), b.columns());
  for (int row = 0; row < product.rows(); ++row) {
    for (int i = 0; i < a.rows(); ++i) {
      const float* right = b[int(steps[i][row])];
      for (int column = 0; column < product.columns(); ++column) {
        product[row][column] += a[i][row] * right[column];
      }
    }
  }
  product.inherit_doubts(a, b);
  return product;
}

Matrix multiply_scaled(const Matrix& a, const Matrix& b, const Matrix& a_scales,
                       const Matrix& b_scales, const Matrix* steps) {
  int block_k = a.rows() / a_scales.rows();
  Matrix total(a.columns(), b.columns());
  for (int i = 0; i < a_scales.rows(); ++i) {
    auto block = [&](const Matrix& whole) { return whole.rows_from(i * block_k, block_k); };
    Matrix product = steps != nullptr ? multiply_sparse(block(a), b, block(*steps))
                                      : multiply(block(a), block(b));
    for (int row = 0; row < total.rows(); ++row) {
      for (int column = 0; column < total.columns(); ++column) {
        // In double, so that a huge factor on one side can cancel a tiny one on the other.
        total[row][column] +=
            float(double{product[row][column]} * a_scales[i][row] * b_scales[i][column]);
      }
    }
  }
  total.inherit_doubts(a, b);
  total.inherit_doubts(a_scales, b_scales);
  return total;
}

}  // namespace ws::emulator
