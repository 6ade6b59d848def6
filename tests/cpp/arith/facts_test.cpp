#include "arith/facts.h"

#include <gtest/gtest.h>

#include "arith/sizes.h"
#include "expr/ops.h"

namespace ws::arith {
namespace {

class Simplify : public testing::Test {
 protected:
  Expr below(const char* name, int stop) {
    Expr var = make_var(name);
    facts.bind_range(var, make_int(0), make_int(stop));
    return var;
  }
  std::string text(const Expr& e) { return to_text(facts.simplify(e)); }

  Facts facts;
  Expr warp = below("warp", 8);
  Expr lane = below("lane", 32);
  Expr x = make_var("x");
  Expr u = make_var("u", dtypes::u32);
  Expr memory = load(dtypes::i32, make_var("p", Type(dtypes::i32, Space::global)), make_int(0));
};

TEST_F(Simplify, TakesAFlatIndexApart) {
  Expr thread = 32 * warp + lane;
  EXPECT_EQ(text(floordiv(thread, 32)), "warp");
  EXPECT_EQ(text(floormod(thread, 32)), "lane");
  EXPECT_EQ(text(thread >> 5), "warp");
  EXPECT_EQ(text(floordiv(thread, 128)), "warp // 4");
  EXPECT_EQ(text(floormod(floordiv(thread + 256, 4), 8)), "lane // 4");
  EXPECT_EQ(text(floormod(lane * 8 + 3, 64)), "lane % 8 * 8 + 3");
  EXPECT_EQ(text(binary(Op::Div, thread, 32)), "warp");
}

TEST_F(Simplify, PutsDigitsBackTogether) {
  EXPECT_EQ(text(floordiv(x, 12) * 12 + floormod(x, 3) + floormod(floordiv(x, 3), 4) * 3), "x");
  EXPECT_EQ(text(((x >> 5) << 5) + (x & 31)), "x");
  EXPECT_EQ(text(floordiv(lane, 4) * 8 + floormod(lane, 4) * 2), "lane * 2");
}

TEST_F(Simplify, PowersOfTwoSeeThroughWraparound) {
  EXPECT_EQ(text(floormod(floordiv(x * 8192 + lane * 64 + 8, 64), 8)), "lane % 8");
  EXPECT_TRUE(is_int(facts.simplify(floormod(u * 64, 32)), 0));
  EXPECT_FALSE(facts.proves(eq(floormod(u * 6, 3), 0)));
  EXPECT_FALSE(facts.proves(eq(floordiv(x * 4, 4), x)));
}

TEST_F(Simplify, UnsignedIdentitiesHoldAndOrderDoesNot) {
  EXPECT_TRUE(is_int(facts.simplify(floormod(u, u)), 0));
  EXPECT_TRUE(is_int(facts.simplify(floordiv(u, u)), 1));
  EXPECT_TRUE(is_int(facts.simplify(floormod(u, 1)), 0));
  EXPECT_EQ(text(binary(Op::Div, u, 1)), "u");
  EXPECT_FALSE(is_constant(facts.simplify(lt(u - 1, u))));
  EXPECT_FALSE(is_constant(facts.simplify(lt(x, x + 1))));
  EXPECT_TRUE(facts.proves(lt(lane, lane + 1)));
}

TEST_F(Simplify, MovesConstantsOutOfAWideningCast) {
  Expr wide = facts.simplify(cast(lane + 64, dtypes::i64));
  EXPECT_TRUE(equal(wide, cast(lane, dtypes::i64) + 64));
  EXPECT_EQ(facts.simplify(cast(x + 64, dtypes::i64)).op(), Op::Cast);
}

TEST_F(Simplify, KeepsWhatItCannotImprove) {
  for (const Expr& e : {(u >> 4) & 0x3FFF, (x << 16) | lane, x * 4 + lane - 1, 7 - lane}) {
    EXPECT_TRUE(facts.simplify(e).same_as(e)) << text(e);
  }
}

TEST_F(Simplify, LeavesFloatsAlone) {
  Expr f = make_var("f", dtypes::f32);
  for (const Expr& e : {f * make_float(0), binary(Op::Sub, f, f), ne(f, f)}) {
    EXPECT_TRUE(facts.simplify(e).same_as(e));
  }
}

TEST_F(Simplify, NeitherDropsNorMergesEffects) {
  Expr atomic = make_call("cuda.atomic_add", dtypes::i32, Effect::writes, {});
  for (const Expr& e : {binary(Op::Sub, atomic, atomic), floormod(atomic * 4, 2),
                        memory + atomic - memory, lt(floormod(atomic, 4), 4)}) {
    EXPECT_TRUE(facts.simplify(e).same_as(e)) << text(e);
  }
}

TEST_F(Simplify, RemembersNothingAboutMemory) {
  facts.bind(x, memory);
  facts.assume(eq(memory, 3));
  EXPECT_FALSE(facts.proves(eq(memory, 3)));
  EXPECT_FALSE(facts.proves(eq(x, memory)));
}

TEST_F(Simplify, FactsPassThroughABinding) {
  facts.bind(x, floormod(memory, 4) * 24);
  EXPECT_TRUE(facts.within(x, 0, 72));
  EXPECT_EQ(facts.alignment(x + 16), 8);
  EXPECT_TRUE(facts.divides(3, x));
}

TEST_F(Simplify, AssumptionsNest) {
  facts.assume(logical_and(ge(x, 0), lt(x, 100)));
  facts.assume(logical_not(ge(x, 10)));
  EXPECT_TRUE(facts.within(x, 0, 9));
  facts.forget();
  EXPECT_FALSE(facts.within(x, 0, 9));
  EXPECT_TRUE(facts.within(x, 0, 99));
  facts.forget();
  EXPECT_TRUE(facts.may_wrap(x + 1));
}

TEST_F(Simplify, HandlesASumOfManyTerms) {
  Expr sum = x;
  for (int i = 0; i < 900; ++i) sum = sum + make_var("v") * 8;
  EXPECT_EQ(facts.alignment(facts.simplify(sum * 2)), 2);
}

TEST(Sizes, FactorWhateverTheirDtype) {
  Expr n = make_var("n", dtypes::u32);
  Expr m = make_var("m", dtypes::u32);
  EXPECT_TRUE(is_int(*exact_quotient(n * 64, n), 64));
  EXPECT_TRUE(same_size(*exact_quotient(n * m * 6, m * 2), n * 3));
  EXPECT_TRUE(same_size((n * 4 + 4) * m, cast(m * 4, dtypes::i64) * (n + 1)));
  EXPECT_FALSE(exact_quotient(n, make_int(2)));
  EXPECT_TRUE(is_int(size_product(make_int(70000), make_int(70000)), 4'900'000'000));
}

}  // namespace
}  // namespace ws::arith
