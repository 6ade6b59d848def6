// tcgen05.mma: its modifiers and operands. datapath.h does the work.
#include <array>
#include <optional>

#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/tcgen05/datapath.h"
#include "emulator/instructions/tcgen05/operands.h"
#include "emulator/machine/state.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

int take_scale_block(Decoder& in, const MmaForm& form) {
  if (!form.kind.starts_with("mx")) return 0;
  in.expect("block_scale");
  if (form.kind == "mxf4nvf4") {
    auto size = in.expect_any({"block16", "scale_vec::4X", "block32", "scale_vec::2X"});
    return size == "block16" || size == "scale_vec::4X" ? 16 : 32;
  }
  in.accept_any({"block32", form.packs_nibbles() ? "scale_vec::2X" : "scale_vec::1X"});
  return 32;
}

MmaForm take_form(Decoder& in) {
  std::string_view kind = in.expect_any({"kind::f16", "kind::tf32", "kind::f8f6f4", "kind::i8",
                                         "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"});
  MmaForm form{.kind = kind.substr(kind.rfind(':') + 1),
               .blocks = take_block_count(in),
               .weight_stationary = in.accept("ws"),
               .is_sparse = in.accept("sp"),
               .sm = in.sm()};
  form.scale_block = take_scale_block(in, form);
  if (form.weight_stationary && (form.blocks == 2 || form.scale_block != 0)) {
    in.fail(".ws takes one block and no scale factors");
  }
  return form;
}

// In the order of `BlockTensorState::collectors`. The numbered ones belong to .ws.
constexpr std::array<std::string_view, 6> kCollectorNames{"b0", "b1", "b2", "b3", "a", "b"};
constexpr int kCollectorOfA = 4, kCollectorOfB = 5;

int collector_of_b(const Decoder& in, const MmaForm& form) {
  if (!form.weight_stationary) return kCollectorOfB;
  for (int buffer = 1; buffer < kCollectorOfA; ++buffer) {
    std::string prefix = format("collector::{}::", kCollectorNames[buffer]);
    for (std::string_view modifier : in.modifiers()) {
      if (modifier.starts_with(prefix)) return buffer;
    }
  }
  return 0;
}

// A buffer that may keep an operand from one MMA to the next. The hardware is free to read the
// operand again instead, so a reuse is right only if it names the operand that was kept.
class Collector {
 public:
  // `buffer` indexes `kCollectorNames`.
  Collector(Decoder& in, int buffer) : buffer_(buffer) {
    auto accept = [&](std::string_view action) {
      return in.accept(format("collector::{}::{}", kCollectorNames[buffer], action));
    };
    if (accept("use")) {
      reuses_ = keeps_ = true;
    } else if (!accept("discard")) {
      keeps_ = accept("fill");
      reuses_ = !keeps_ && accept("lastuse");
    }
  }

  void pass(Block& block, uint64_t operand) const {
    std::optional<uint64_t>& kept = block.tensor.collectors[buffer_];
    if (reuses_ && kept != operand && block.machine.launch.check) {
      throw Fault(FaultKind::uninitialized,
                  format("reuses a collector buffer that {}",
                         kept ? "holds another operand" : "no earlier MMA has left filled"));
    }
    kept = keeps_ ? std::optional(operand) : std::nullopt;
  }

 private:
  int buffer_;
  bool reuses_ = false;
  bool keeps_ = false;
};

// The members are in the order of the operands.
class MmaStatement {
 public:
  explicit MmaStatement(Decoder& in)
      : form_(take_form(in)), b_collector_(in, collector_of_b(in, form_)), d_(in) {
    if (!form_.weight_stationary) a_collector_.emplace(in, kCollectorOfA);
    if (in.next_is_address()) {
      a_address_.emplace(in);
      shifts_a_ = in.accept("ashift");
    } else {
      a_descriptor_ = in.source(Type::b64);
    }
    b_descriptor_ = in.source(Type::b64);
    if (form_.is_sparse) metadata_.emplace(in);
    descriptor_ = in.source(Type::b32);
    if (form_.scale_block != 0) {
      a_scales_.emplace(in);
      b_scales_.emplace(in);
    } else if (!form_.weight_stationary && in.next_is_vector()) {
      disabled_lanes_ = in.sources(Type::b32, 4 * form_.blocks);
    }
    accumulates_ = in.predicate();
    if (in.operands_left() == 0) return;
    if (form_.weight_stationary) {
      zero_columns_ = in.source(Type::b64);
    } else if (form_.kind == "f16" || form_.kind == "tf32") {
      halvings_ = in.immediate();
      if (halvings_ < 0 || halvings_ > 15) in.fail("scale-input-d is from 0 to 15");
    }
  }

  void operator()(Warp& warp, LaneMask lanes) const {
    for (int lane : each_lane(lanes)) {
      uint64_t a = a_address_ ? a_address_->address.of(warp, lane) : warp[a_descriptor_][lane];
      if (a_collector_) a_collector_->pass(warp.state().block, a);
      b_collector_.pass(warp.state().block, warp[b_descriptor_][lane]);
      TensorMma operands = read_operands(warp, lane);
      const InstructionDescriptor& shape = operands.descriptor;
      warp.count_mma(uint64_t(shape.m) * shape.n * shape.k, std::max(256 / shape.k, 1));
      issue_to_pipe(warp.state(), lane,
                    [mma = std::move(operands)](TensorAccess& tensor, AsyncAccess& shared) {
                      run_mma(mma, tensor, shared);
                    });
    }
  }

 private:
  TensorMma read_operands(Warp& warp, int lane) const {
    auto region = [&](const std::optional<TensorAddress>& at) {
      return at ? at->of(warp, lane) : TensorRegion{};
    };
    // Kernels keep a scale factor's ID in the top two bits of its address, which are no part of the
    // lane.
    auto scales = [&](const std::optional<TensorAddress>& at) {
      return at ? TensorRegion::at(at->address.of(warp, lane) & 0x3fff'ffff) : TensorRegion{};
    };
    auto matrix = [&](Slot descriptor) {
      return SharedMatrix::of_tcgen05(warp[descriptor][lane], warp.state().machine.device.sm);
    };
    TensorMma mma{.form = form_,
                  .descriptor = {uint32_t(warp[descriptor_][lane]), form_},
                  .blocks = block_group(warp.state(), form_.blocks),
                  .d = d_.of(warp, lane),
                  .a = region(a_address_),
                  .b = matrix(b_descriptor_),
                  .metadata = region(metadata_),
                  .a_scales = scales(a_scales_),
                  .b_scales = scales(b_scales_),
                  .accumulates = accumulates_.of(warp, lane),
                  .halvings = int(halvings_),
                  .shifts_a = shifts_a_,
                  .zero_columns = zero_columns_ ? warp[*zero_columns_][lane] : 0};
    if (!a_address_) mma.a_in_shared = matrix(a_descriptor_);
    if (shifts_a_ && mma.descriptor.m < 128) {
      throw Fault(FaultKind::trap, "uses .ashift, which needs M = 128 or 256");
    }
    for (size_t i = 0; i < disabled_lanes_.size(); ++i) {
      mma.disabled_lanes[i] = warp[disabled_lanes_[i]][lane];
    }
    return mma;
  }

  MmaForm form_;
  std::optional<Collector> a_collector_;
  Collector b_collector_;
  bool shifts_a_ = false;
  TensorAddress d_;
  std::optional<TensorAddress> a_address_;
  Slot a_descriptor_ = 0;
  Slot b_descriptor_ = 0;
  std::optional<TensorAddress> metadata_;
  Slot descriptor_ = 0;
  std::optional<TensorAddress> a_scales_, b_scales_;
  std::vector<Slot> disabled_lanes_;
  Predicate accumulates_;
  int64_t halvings_ = 0;
  std::optional<Slot> zero_columns_;
};

}  // namespace

Mnemonics tcgen05_mma_instructions() {
  return {{"tcgen05.mma", [](Decoder& in) -> Execute { return MmaStatement(in); }}};
}

}  // namespace ws::emulator
