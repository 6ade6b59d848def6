// mma.sync: MMAs by one warp.
#include "emulator/instructions/matrix/mma.h"

#include <bit>
#include <cmath>

#include "emulator/fault.h"
#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/matrix/sparsity.h"
#include "emulator/instructions/scalar/float_type.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

struct Fragments {
  std::vector<Slot> d, a, b, c;
};

// mma.m8n8k4 on f16 is four separate MMAs. MMA `q` belongs to lanes 4q to 4q + 3, which
// hold rows (or columns of B) 0 to 3, and to the lanes 16 above those, which hold 4 to 7.
struct QuadPairMma {
  bool a_along_k, b_along_k;  // Whether a lane's four elements run along K.
  Accumulator d_type, c_type;
  Fragments at;

  // Element (index, k) of A, or (k, index) of B, in the MMA that `lane` takes part in.
  static float operand(Warp& warp, const std::vector<Slot>& slots, bool along_k, int lane,
                       int index, int k) {
    int holder = (lane & 12) + index / 4 * 16 + (along_k ? index % 4 : k);
    int element = along_k ? k : index % 4;
    return value_of(Accumulator::f16, warp[slots[element / 2]][holder] >> (element % 2 * 16));
  }

  float addend(Warp& warp, int lane, int row, int column) const {
    int first_holder = (lane & 12) + row / 4 * 16;
    if (c_type == Accumulator::f16) {
      return value_of(c_type, warp[at.c[column / 2]][first_holder + row % 4] >> (column % 2 * 16));
    }
    return value_of(c_type,
                    warp[at.c[(column & 5) + (row & 2)]][first_holder + (row & 1) + (column & 2)]);
  }

  void operator()(Warp& warp, LaneMask /*lanes*/) const {
    warp.count_mma(4 * 8 * 8 * 4, 16);
    bool is_packed = d_type == Accumulator::f16;
    std::array<Lanes, 8> results{};
    for (int lane = 0; lane < kWarpSize; ++lane) {
      for (int i = 0; i < 8; ++i) {
        int row = lane / 16 * 4 + (is_packed ? lane % 4 : (lane & 1) + (i & 2));
        int column = is_packed ? i : (i & 5) + (lane & 2);
        float sum = 0;
        for (int k = 0; k < 4; ++k) {
          sum += operand(warp, at.a, a_along_k, lane, row, k) *
                 operand(warp, at.b, b_along_k, lane, column, k);
        }
        Bits bits = bits_of(d_type, addend(warp, lane, row, column) + sum);
        results[is_packed ? i / 2 : i][lane] |= is_packed ? bits << (i % 2 * 16) : bits;
      }
    }
    for (size_t i = 0; i < at.d.size(); ++i) warp[at.d[i]] = results[i];
  }
};

Execute decode_quad_pair(Decoder& in, bool a_along_k, bool b_along_k) {
  auto take_float = [&] {
    return in.expect_any({"f32", "f16"}) == "f32" ? Accumulator::f32 : Accumulator::f16;
  };
  Accumulator d_type = take_float();
  in.expect("f16");
  in.expect("f16");
  Accumulator c_type = take_float();
  return QuadPairMma{
      a_along_k,
      b_along_k,
      d_type,
      c_type,
      {in.destinations(register_count(d_type, 32, 8)), in.sources(Type::b32, 2),
       in.sources(Type::b32, 2), in.sources(Type::b32, register_count(c_type, 32, 8))}};
}

// The operands that say where one multiplicand's block scales are.
class BlockScales {
 public:
  // `width` is 16 for A, whose scales are in two lanes of each four, and 8 for B.
  BlockScales(Decoder& in, const Element& element, int count, int width)
      : element_(&element),
        count_(count),
        width_(width),
        data_(in.source(Type::b32)),
        selectors_(in.sources(Type::u16, 2)) {
    in.carry(data_);
  }

  Matrix of(Warp& warp) const {
    int byte = uniform_value(warp[selectors_[0]], 16, "byte selector");
    int thread = uniform_value(warp[selectors_[1]], 16, "thread selector");
    int holders = width_ / 8;
    if (byte % count_ != 0 || byte >= 4 || thread * holders >= 4) {
      throw Fault(FaultKind::trap,
                  format("selects byte {} and thread {}, which {} scales for {} do not allow", byte,
                         thread, count_, holders == 2 ? "A" : "B"));
    }
    Matrix scales(count_, width_);
    for (int row = 0; row < width_; ++row) {
      int holder = row % 8 * 4 + thread * holders + row / 8;
      Bits word = warp[data_][holder];
      scales.add_doubt(row, warp.doubt(data_, holder) >> 8 * byte & low_mask(8 * count_));
      for (int i = 0; i < count_; ++i) {
        scales[i][row] = element_->values[bit_field(word, 8 * (byte + i), 8)];
      }
    }
    return scales;
  }

 private:
  const Element* element_;
  int count_;
  int width_;
  Slot data_;
  std::vector<Slot> selectors_;
};

// The product of the matrices that A's and B's fragments hold.
using Multiply = std::function<Matrix(Warp& warp, const Matrix& a, const Matrix& b)>;

Multiply take_block_scales(Decoder& in, std::string_view kind) {
  in.expect("block_scale");
  auto size = in.accept_any({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X"});
  int count = size ? size->end()[-2] - '0' : kind == "kind::mxf8f6f4" ? 1 : 2;
  const Element& element = *find_element(in.expect_any({"ue8m0", "ue4m3"}));
  BlockScales left(in, element, count, 16);
  BlockScales right(in, element, count, 8);
  return [=](Warp& warp, const Matrix& a, const Matrix& b) {
    return multiply_scaled(a, b, left.of(warp), right.of(warp));
  };
}

const Element& take_element_of(Decoder& in, std::string_view kind) {
  if (kind.empty()) return take_element(in);
  if (kind.starts_with("kind::mxf4")) return *find_element(in.expect_any({"e2m1"}));
  return *find_padded_element(in.expect_any({"e4m3", "e5m2", "e3m2", "e2m3", "e2m1"}));
}

Execute decode_general(Decoder& in, const Shape& shape) {
  auto sparse = in.accept_any({"sp", "sp::ordered_metadata"});
  std::string_view kind =
      in.accept_any({"kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"})
          .value_or("");
  bool is_scaled = kind.starts_with("kind::mx");
  if (sparse && is_scaled) in.fail("sparse MMAs with block scales are not emulated");
  Accumulator type = take_accumulator(in);
  const Element* a = &take_element_of(in, kind);
  const Element* b = &take_element_of(in, kind);
  bool is_integer = holds_integers(type);
  in.expect(is_integer ? "s32" : type == Accumulator::f32 ? "f32" : "f16");
  int stored_bits = shape.k * a->bits / (sparse ? 2 : 1);
  if (a->bits != b->bits || a->is_integer != is_integer || b->is_integer != is_integer ||
      (stored_bits != 128 && stored_bits != 256) ||
      ((sparse || is_scaled) && (shape.m != 16 || a->bits == 1))) {
    in.fail("its shape and types do not go together");
  }
  int accumulators = register_count(type, shape.m, shape.n);
  Fragments at{in.destinations(accumulators), in.sources(Type::b32, shape.m * stored_bits / 1024),
               in.sources(Type::b32, shape.n * shape.k * b->bits / 1024),
               in.sources(type == Accumulator::f32 ? Type::f32 : Type::b32, accumulators)};
  for (const auto* fragment : {&at.a, &at.b, &at.c}) in.carry(*fragment);

  Multiply product = [](Warp&, const Matrix& left, const Matrix& right) {
    return multiply(left, right);
  };
  if (a->bits == 1 && take_bit_operation(in) == "xor") {
    product = [](Warp&, const Matrix& left, const Matrix& right) {
      return count_differences(left, right);
    };
  } else if (is_scaled) {
    product = take_block_scales(in, kind);
  } else if (sparse) {
    Sparsity sparsity(in, *a, shape.k, sparse != "sp");
    product = [=](Warp& warp, const Matrix& left, const Matrix& right) {
      return sparsity.multiply(left, right, warp[sparsity.metadata()]);
    };
    // Only some lanes' metadata is read.
    in.carry(sparsity.metadata());
  }
  return [=](Warp& warp, LaneMask /*lanes*/) {
    warp.count_mma(shape.m * shape.n * shape.k, stored_bits / shape.k);
    accumulate_fragment(warp, type, at.d, at.c,
                        product(warp, gather_operand(warp, at.a, *a, shape.m),
                                gather_operand(warp, at.b, *b, shape.n)));
  };
}

Execute decode_mma(Decoder& in) {
  in.expect_whole_warp();
  Shape shape = take_shape(in);
  if ((shape.m != 8 && shape.m != 16) || shape.n != 8) in.fail("mma has no such shape");
  bool a_along_k = in.expect_any({"row", "col"}) == "row";
  bool b_along_k = in.expect_any({"row", "col"}) == "col";
  bool is_double = in.accept("f64");
  if (shape.m == 8 && shape.k == 4 && !is_double) return decode_quad_pair(in, a_along_k, b_along_k);
  if (!a_along_k || !b_along_k) in.fail("this shape takes only .row.col");
  return is_double ? decode_double_mma(in, shape) : decode_general(in, shape);
}

}  // namespace

// A chain of fused multiply-adds along K, which is bit for bit what the GPU does.
Execute decode_double_mma(Decoder& in, const Shape& shape) {
  for (int i = 0; i < 3; ++i) in.expect("f64");
  bool has_depth = shape.k == 4 || (shape.m == 16 && (shape.k == 8 || shape.k == 16));
  if (!has_depth || shape.m > 16 || shape.n != 8) in.fail("f64 has no such shape");
  Rounding rounding = accept_rounding(in).value_or(Rounding::nearest_even);
  int tiles_down = shape.m / 8;
  Fragments at{in.destinations(2 * tiles_down), in.sources(Type::f64, tiles_down * shape.k / 4),
               in.sources(Type::f64, shape.k / 4), in.sources(Type::f64, 2 * tiles_down)};
  return with_host_rounding(rounding, [=](Warp& warp, LaneMask /*lanes*/) {
    warp.count_mma(shape.m * shape.n * shape.k, 64);
    auto read = [&](Slot slot, int lane) { return std::bit_cast<double>(warp[slot][lane]); };
    std::array<Lanes, 4> results{};
    for (size_t i = 0; i < at.d.size(); ++i) {
      for (int lane = 0; lane < kWarpSize; ++lane) {
        int column = lane % 4 * 2 + int(i % 2);
        double sum = read(at.c[i], lane);
        for (int k = 0; k < shape.k; ++k) {
          double left = read(at.a[k / 4 * tiles_down + i / 2], lane / 4 * 4 + k % 4);
          sum = std::fma(left, read(at.b[k / 4], column * 4 + k % 4), sum);
        }
        results[i][lane] = std::bit_cast<Bits>(sum);
      }
    }
    for (size_t i = 0; i < at.d.size(); ++i) warp[at.d[i]] = results[i];
  });
}

Mnemonics mma_instructions() { return {{"mma", decode_mma}}; }

}  // namespace ws::emulator
