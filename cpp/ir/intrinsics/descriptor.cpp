// The descriptors and addresses that tensor-core instructions take.
#include "ir/intrinsics/define.h"

namespace ws::ir {
namespace {

using namespace dtypes;

// (desc, smem, ldo, sdo, swizzle). `codes` holds a hexadecimal digit for each swizzle, lowest
// first.
Expr matrix_descriptor(const Arguments& args, int64_t codes, int modes, int shift) {
  if (auto mode = as_int(args[4]); mode >= modes) {
    throw CompileError(format("swizzle is 0 to {}, not {}", modes - 1, *mode));
  }
  auto field = [](const Expr& value, int at) { return cast(value & 0x3FFF, u64) << at; };
  Expr swizzle = cast(bits32(codes) >> args[4] * 4 & 15, u64) << shift;
  return field(shared_address(args[1]) >> 4, 0) | field(args[2], 16) | field(args[3], 32) | swizzle;
}

Expr wgmma_descriptor(Builder& b, const Arguments& args) {
  b.store(at(u64, args[0]), matrix_descriptor(args, 0x1230, 4, 62));
  return {};
}

Expr tcgen05_descriptor(Builder& b, const Arguments& args) {
  b.store(at(u64, args[0]), matrix_descriptor(args, 0x12460, 5, 61) | int64_t{1} << 46);
  return {};
}

// The lane is the high half of the address and the column the low half.
Expr tmem_address(Builder& /*b*/, const Arguments& args) {
  return ((args[0] >> 16) + args[1]) << 16 | ((args[0] + args[2]) & 0xFFFF);
}

// The scale-factor ids of B and A are bits 4-5 and 29-30 of an instruction descriptor.
Expr set_scale_factor_id(Builder& b, const Arguments& args) {
  Expr descriptor = at(u32, args[0]);
  Expr id = args[1] & 3;
  b.store(descriptor, (descriptor & ~int64_t{3 << 4 | 3 << 29}) | id << 4 | id << 29);
  return {};
}

constexpr std::string_view kMatrix =
    "ptr desc, shared addr, uint32 ldo, uint32 sdo, uint32 swizzle -> void";

constexpr Intrinsic kIntrinsics[] = {
    {"cuda.wgmma.encode_matrix_descriptor", kMatrix, Effect::writes, wgmma_descriptor},
    {"cuda.tcgen05.encode_matrix_descriptor", kMatrix, Effect::writes, tcgen05_descriptor},
    {"cuda.get_tmem_addr", "uint32 addr, uint32 row_offset, uint32 col_offset -> uint32",
     Effect::none, tmem_address},
    {"cuda.runtime_instr_desc", "ptr desc, uint32 sf_id -> void", Effect::writes,
     set_scale_factor_id},
};

}  // namespace

std::span<const Intrinsic> descriptor_intrinsics() { return kIntrinsics; }

}  // namespace ws::ir
