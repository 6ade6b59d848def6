// wgmma. Each warp of a warpgroup computes its own 16 rows of D.
#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/matrix/fragment.h"
#include "emulator/instructions/matrix/shared_matrix.h"
#include "emulator/instructions/matrix/sparsity.h"
#include "emulator/machine/wgmma_unit.h"

namespace ws::emulator {
namespace {

constexpr int kRowsPerWarp = 16;

struct WgmmaOperand {
  const Element* element;
  Slot descriptor = 0;
  bool transposed = false;

  SharedOperand in_shared_memory(Warp& warp) const {
    return {SharedMatrix::of_wgmma(uniform_value(warp[descriptor], 64, "matrix descriptor")),
            element, SharedMatrix::kChunkBytes * 8 / element->bits, transposed};
  }
};

struct Wgmma {
  Shape shape;
  Accumulator type;
  WgmmaOperand a, b;
  std::vector<Slot> d;
  std::vector<Slot> a_fragment;  // Empty if A is in shared memory.
  std::optional<Sparsity> sparsity;
  Predicate accumulates;
  bool negates = false;
};

// The work outlives this call, but not the decoded kernel that owns `mma`.
void issue(Warp& warp, const Wgmma& mma) {
  warp.count_mma(kRowsPerWarp * mma.shape.n * mma.shape.k, 256 / mma.shape.k);
  bool has_fragment = !mma.a_fragment.empty();
  SharedOperand b = mma.b.in_shared_memory(warp);
  SharedOperand a = has_fragment ? b : mma.a.in_shared_memory(warp);
  Matrix left = gather_operand(warp, mma.a_fragment, *mma.a.element, kRowsPerWarp);
  bool accumulates = mma.accumulates.of(warp, 0);
  // An unwritten accumulator is blamed on this instruction, not on whichever runs beside the work.
  for (Slot slot : mma.d) {
    if (accumulates && warp.doubtful_lanes(slot) != 0) {
      warp.doubt(slot, first_lane(warp.doubtful_lanes(slot)));
    }
  }
  Lanes metadata = mma.sparsity ? warp[mma.sparsity->metadata()] : Lanes{};
  auto work = [=, &mma, left = std::move(left)](AsyncAccess& access) mutable {
    if (!has_fragment) {
      int tile_k = mma.sparsity ? mma.shape.k / 2 : mma.shape.k;
      left = a.load(access, warp.index() % 4 * kRowsPerWarp, kRowsPerWarp, tile_k);
    }
    if (mma.negates) left.negate();
    Matrix right = b.load(access, 0, mma.shape.n, mma.shape.k);
    Matrix product =
        mma.sparsity ? mma.sparsity->multiply(left, right, metadata) : multiply(left, right);
    accumulate_fragment(warp, mma.type, mma.d, accumulates ? mma.d : std::span<const Slot>{},
                        product);
  };
  issue_wgmma(warp, mma.d, mma.a_fragment, std::move(work));
}

// Takes an immediate that is `no` or `yes`.
bool take_switch(Decoder& in, int no, int yes) {
  int64_t value = in.immediate();
  if (value != no && value != yes) in.fail("scales are 1 or -1, and transposes 0 or 1");
  return value == yes;
}

void check_form(Decoder& in, const Wgmma& mma, bool is_sparse) {
  const Element &a = *mma.a.element, &b = *mma.b.element;
  bool is_integer = holds_integers(mma.type);
  if (mma.shape.m != 64 || mma.shape.n % 8 != 0 ||
      mma.shape.k * a.bits != (is_sparse ? 512 : 256) || (is_sparse && a.bits == 1) ||
      a.bits != b.bits || a.is_integer != is_integer || b.is_integer != is_integer) {
    in.fail("its shape and types do not go together");
  }
}

Execute decode_wgmma(Decoder& in) {
  bool is_sparse = in.accept("sp");
  in.expect_whole_warp();
  Wgmma mma{take_shape(in), take_accumulator(in), {&take_element(in)}, {&take_element(in)}};
  check_form(in, mma, is_sparse);
  const Element& element = *mma.a.element;
  if (element.bits == 1) {
    in.expect("and");
    in.expect("popc");
  }
  mma.d = in.destinations(register_count(mma.type, kRowsPerWarp, mma.shape.n));
  if (in.next_is_vector()) {
    mma.a_fragment = in.sources(Type::b32, 4);
  } else {
    mma.a.descriptor = in.source(Type::b64);
  }
  mma.b.descriptor = in.source(Type::b64);
  if (is_sparse) mma.sparsity.emplace(in, element, mma.shape.k, false);
  in.carry(mma.a_fragment);
  if (is_sparse) in.carry(mma.sparsity->metadata());
  mma.accumulates = in.predicate();
  if (!element.is_integer) {
    bool negates_a = take_switch(in, 1, -1);
    mma.negates = negates_a != take_switch(in, 1, -1);
  }
  if (element.bits == 16) {
    mma.a.transposed = mma.a_fragment.empty() && take_switch(in, 0, 1);
    mma.b.transposed = take_switch(in, 0, 1);
  }
  return [mma = std::move(mma)](Warp& warp, LaneMask /*lanes*/) { issue(warp, mma); };
}

template <void (*Order)(WarpState&)>
Execute decode_order(Decoder& in) {
  in.expect_whole_warp();
  return [](Warp& warp, LaneMask /*lanes*/) { Order(warp.state()); };
}

Execute decode_wgmma_wait(Decoder& in) {
  in.expect_whole_warp();
  uint64_t pending = in.immediate();
  return [=](Warp& warp, LaneMask /*lanes*/) { wait_for_wgmma(warp.state(), pending); };
}

}  // namespace

Mnemonics wgmma_instructions() {
  return {{"wgmma.mma_async", decode_wgmma},
          {"wgmma.fence", decode_order<fence_wgmma>},
          {"wgmma.commit_group", decode_order<commit_wgmma>},
          {"wgmma.wait_group", decode_wgmma_wait}};
}

}  // namespace ws::emulator
