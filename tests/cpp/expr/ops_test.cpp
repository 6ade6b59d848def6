#include "expr/ops.h"

#include <gtest/gtest.h>

#include <cmath>

#include "expr/visit.h"
#include "support/error.h"

namespace ws {
namespace {

using namespace dtypes;

TEST(Promotion, FollowsTheLanguagesOrder) {
  EXPECT_EQ(promote(u8, u8), u8);
  EXPECT_EQ(promote(u8, i32), i32);
  EXPECT_EQ(promote(i32, u32), u32);
  EXPECT_EQ(promote(u32, i64), i64);
  EXPECT_EQ(promote(boolean, i8), i8);
  EXPECT_EQ(promote(i64, f16), f16);
  EXPECT_EQ(promote(bf16, f16), f16);
  EXPECT_EQ(promote(e4m3, bf16), bf16);
  EXPECT_EQ(promote(f16.with_lanes(4), f32), f32.with_lanes(4));
}

TEST(Folding, DividesAsPythonDoes) {
  for (int a = -9; a <= 9; ++a) {
    for (int b : {-4, -3, -1, 1, 2, 3}) {
      int floored = int(std::floor(double(a) / b));
      EXPECT_EQ(as_int(floordiv(make_int(a), b)), floored);
      EXPECT_EQ(as_int(floormod(make_int(a), b)), a - floored * b);
      EXPECT_EQ(as_int(ceildiv(make_int(a), make_int(b))), int(std::ceil(double(a) / b)));
    }
  }
}

TEST(Folding, WrapsInTheDtype) {
  EXPECT_EQ(as_int(make_int(200, u8) + 100), 44);
  EXPECT_EQ(as_int(make_int(127, i8) + 1), -128);
  EXPECT_EQ(as_int(lt(make_int(0, u64) - 1, 0)), 0);
  EXPECT_EQ(as_int(make_int(1, i32) << 32), 0);
  EXPECT_EQ(as_int(make_int(-8, i32) >> 40), -1);
}

TEST(Folding, LeavesFloatIdentitiesAlone) {
  Expr x = make_var("x", f32);
  EXPECT_EQ((x * 0).op(), Op::Mul);
  EXPECT_EQ((x + 0).op(), Op::Add);
  EXPECT_EQ(ne(x, x).op(), Op::Ne);
}

TEST(Folding, KeepsACallThatWritesMemory) {
  Expr call = make_call("f", i32, Effect::writes, {});
  EXPECT_EQ((call * 0)->effect, Effect::writes);
}

TEST(Folding, RoundsALargeIntegerOnce) {
  // Just above half way between two floats; a double would round it to exactly half way.
  int64_t value = (int64_t{1} << 60) + (int64_t{1} << 36) + 1;
  EXPECT_EQ(cast(make_int(value), f32)->float_value, float(value));
}

TEST(Substitution, SkipsTheSideThatIsNotTaken) {
  Expr n = make_var("n");
  Expr guarded = if_then_else(ne(n, 0), floordiv(12, n), make_int(-1));
  EXPECT_EQ(as_int(substitute(guarded, {{n.get(), make_int(0)}})), -1);
  EXPECT_EQ(as_int(substitute(guarded, {{n.get(), make_int(5)}})), 2);
}

TEST(DTypes, ReadBackFromTheirNames) {
  for (DType dtype : {boolean, u128, bf16.with_lanes(2), e2m1.with_lanes(32), handle}) {
    EXPECT_EQ(parse_dtype(to_text(dtype)), dtype);
  }
  EXPECT_THROW(parse_dtype("float32x0"), CompileError);
}

}  // namespace
}  // namespace ws
