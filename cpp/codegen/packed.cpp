// 4-bit floats. One on its own takes a byte; in memory and in vectors the even one is the low half.
#include "codegen/definition.h"
#include "codegen/syntax.h"
#include "expr/ops.h"
#include "support/error.h"

namespace ws::codegen {
namespace {

using namespace dtypes;
using ir::Arguments;
using ir::Builder;

bool is_packed(DType dtype) { return dtype.bits == 4; }

Expr bit_cast(const Expr& value, DType to) {
  return ir::builtin(format("ws_bit_cast<{}>", c_type(to)), to, Effect::none, {value});
}

Expr nibble(const Expr& byte, const Expr& index) {
  return from_byte(cast(byte, u32) >> cast(index & 1, u32) * 4 & 15, e2m1);
}

Expr store_nibble(Builder& b, const Arguments& args) {
  Expr byte = load(u8, args[0], args[1] >> 1);
  Expr shift = cast(args[1] & 1, u32) * 4;
  Expr value = cast(byte_of(args[2]), u32);
  if (args[0]->type.space == Space::local) {
    b.store(byte, (cast(byte, u32) & bitwise_not(15 << shift)) | value << shift);
    return {};
  }
  // Another thread may be storing the other half of the byte.
  Expr at = b.let("at", reinterpret(address_of(byte), u64));
  shift = b.let("shift", cast(at & 3, u32) * 8 + shift);
  b.ptx("red.and.b32", {at & ~int64_t{3}, bitwise_not(15 << shift)});
  b.ptx("red.or.b32", {at & ~int64_t{3}, value << shift});
  return {};
}

}  // namespace

Expr byte_of(const Expr& value) { return bit_cast(value, u8); }
Expr from_byte(const Expr& byte, DType dtype) { return bit_cast(cast(byte, u8), dtype); }

std::optional<Definition> packed_definition(const Expr& e) {
  if (!is_packed(e.dtype())) return std::nullopt;
  if (e.op() == Op::Load && !e.dtype().is_vector()) {
    return Definition{"load_float4", e->args, [](Builder&, const Arguments& a) {
                        return nibble(load(u8, a[0], a[1] >> 1), a[1]);
                      }};
  }
  if (e.op() == Op::Lane) {
    return Definition{
        format("lane_{}", e[1]), {e[0]}, [index = e[1]](Builder&, const Arguments& a) {
          return nibble(
              lane(reinterpret(a[0], u8.with_lanes(a[0].dtype().lanes / 2)), *as_int(index) / 2),
              index);
        }};
  }
  if (e.op() != Op::Vector) return std::nullopt;
  if (e.dtype().lanes % 2 != 0)
    throw CompileError(format("{} is not a whole number of bytes", e.dtype()));
  return Definition{"pack", e->args, [dtype = e.dtype()](Builder&, const Arguments& a) {
                      std::vector<Expr> bytes;
                      for (size_t k = 0; k < a.size(); k += 2)
                        bytes.push_back(byte_of(a[k]) | byte_of(a[k + 1]) << 4);
                      return reinterpret(make_vector(std::move(bytes)), dtype);
                    }};
}

Definition packed_store(const ir::Store& store) {
  const Expr& pointer = store.target[0];
  return {format("store_float4_{}", pointer->type.space),
          {pointer, store.target[1], store.value},
          store_nibble};
}

}  // namespace ws::codegen
