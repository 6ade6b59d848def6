// Floor division and remainder: the rules that take a flat index apart and put it back together.
#include <algorithm>

#include "arith/simplifier.h"
#include "expr/ops.h"

namespace ws::arith {
namespace {

// Small enough to be a positive coefficient of its dtype, and to be multiplied by another.
bool is_divisor(Wide value, DType dtype) {
  return value > 0 && value < (Wide{1} << (dtype.bits - 1));
}

// The c of x // c, also when it is written as a shift.
std::optional<Wide> divisor_of(const Expr& e) {
  if ((e.op() != Op::FloorDiv && e.op() != Op::Shr) || e[1].op() != Op::Int) return std::nullopt;
  Wide c = value_of(e[1]);
  if (e.op() == Op::Shr) c = c >= 0 && c < 64 ? Wide{1} << c : 0;
  return is_divisor(c, e.dtype()) ? std::optional(c) : std::nullopt;
}

// The c of x % c, also when it is written as a mask.
std::optional<Wide> modulus_of(const Expr& e) {
  if ((e.op() != Op::FloorMod && e.op() != Op::BitAnd) || e[1].op() != Op::Int) return std::nullopt;
  Wide c = value_of(e[1]);
  if (e.op() == Op::BitAnd && !is_power_of_two(++c)) return std::nullopt;
  return is_divisor(c, e.dtype()) ? std::optional(c) : std::nullopt;
}

// (base // weight) % radix. The leading digit of a number has no radix, written 0.
struct Digit {
  Expr base;
  Wide weight = 1;
  Wide radix = 0;
};

Digit as_digit(const Expr& atom) {
  Digit digit{atom};
  if (auto radix = modulus_of(digit.base)) digit = {digit.base[0], 1, *radix};
  if (auto weight = divisor_of(digit.base)) digit = {digit.base[0], *weight, digit.radix};
  return digit;
}

}  // namespace

Sum Simplifier::divide_or_modulo(const Expr& e) {
  Expr a = simplify(e[0]);
  Expr b = simplify(e[1]);
  bool quotient = e.op() == Op::Div || e.op() == Op::FloorDiv;
  if (equal(a, b) && !is_int(b, 0)) return {e.dtype(), quotient ? 1 : 0};
  bool natural = bounds_.of(a).range.min >= 0 && bounds_.of(b).range.min >= 0;
  if (natural && decide(Op::Lt, normalize(e[0]), normalize(e[1])) == true) {
    return quotient ? Sum{e.dtype()} : normalize(e[0]);
  }
  // Rounding down and rounding toward zero agree on natural numbers.
  bool floors = natural || e.op() == Op::FloorDiv || e.op() == Op::FloorMod;
  if (!floors || b.op() != Op::Int || !is_divisor(value_of(b), e.dtype())) return rebuild(e);
  return quotient ? divide(normalize(e[0]), value_of(b)) : modulo(normalize(e[0]), value_of(b));
}

// A shift or a mask of simplified operands. It keeps its spelling unless a rule applies.
Sum Simplifier::divide_by_constant(const Expr& e) {
  if (e.op() != Op::Shr && e.op() != Op::BitAnd) return normalize(e);
  std::optional<Wide> c = e.op() == Op::Shr ? divisor_of(e) : modulus_of(e);
  if (!c) return atom(e);
  Sum result = e.op() == Op::Shr ? divide(normalize(e[0]), *c) : modulo(normalize(e[0]), *c);
  Expr lone = result.lone_atom();
  Op plain = e.op() == Op::Shr ? Op::FloorDiv : Op::FloorMod;
  if (!lone || lone.op() != plain || lone[1].op() != Op::Int) return result;
  return equal(lone[0], e[0]) && value_of(lone[1]) == *c ? atom(e) : result;
}

Sum Simplifier::divide(const Sum& x, Wide divisor) {
  if (divisor == 1) return x;
  if (auto exact = unwrap(x)) {
    if (auto quotient = divide_exact(*exact, divisor)) return *quotient;
  }
  if (auto quotient = divide_atom(x, divisor)) return *quotient;
  return atom(floordiv(build(x), make_constant(divisor, x.dtype)));
}

std::optional<Sum> Simplifier::divide_exact(const Sum& x, Wide divisor) {
  if (auto only = only_quotient(x, divisor)) return Sum{x.dtype, *only};

  // (c*q + r) // c == q + r // c. Recovers `warp` from (32*warp + lane) // 32.
  Sum whole{x.dtype, x.constant - x.constant % divisor};
  for (const Term& term : x.terms) {
    if (term.coefficient % divisor == 0) whole.terms.push_back(term);
  }
  if (whole.content() != 0) {
    Sum rest = x.plus(whole, -1);
    if (auto only = only_quotient(rest, divisor)) return whole.over(divisor).plus(*only);
    if (fits(rest, x.dtype)) return whole.over(divisor).plus(divide(rest, divisor));
  }

  // (4*a + b) // 16 == (4*a) // 16 when 0 <= b < 4, and that is a // 4.
  if (auto split = split_low_digits(x, divisor); split && fits(split->high, x.dtype)) {
    return divide(split->high, divisor);
  }
  Wide common = gcd(x.content(), divisor);
  if (common > 1) return divide(x.over(common), divisor / common);

  // (a + r) // c == a // c + r // c when c divides `a`. Unrolling may then leave `r` a constant.
  Sum aligned{x.dtype};
  for (const Term& term : x.terms) {
    if (step_of(term) % divisor == 0) aligned.terms.push_back(term);
  }
  if (aligned.terms.empty() || aligned.terms.size() == x.terms.size()) return std::nullopt;
  if (Sum rest = x.plus(aligned, -1); fits(aligned, x.dtype) && fits(rest, x.dtype))
    return divide(aligned, divisor).plus(divide(rest, divisor));
  return std::nullopt;
}

std::optional<Sum> Simplifier::divide_atom(const Sum& x, Wide divisor) {
  if (Expr inner = uncast(x); inner && is_divisor(divisor, inner.dtype())) {
    return convert(divide(normalize(inner), divisor), x.dtype);
  }
  Expr e = x.lone_atom();
  if (!e) return std::nullopt;
  // (a // 4) // 8 == a // 32
  if (auto first = divisor_of(e); first && is_divisor(*first * divisor, x.dtype)) {
    return divide(normalize(e[0]), *first * divisor);
  }
  // (a % 32) // 4 == (a // 4) % 8, so that every digit has one spelling.
  if (auto modulus = modulus_of(e); modulus && *modulus % divisor == 0) {
    return modulo(divide(normalize(e[0]), divisor), *modulus / divisor);
  }
  return std::nullopt;
}

Sum Simplifier::modulo(const Sum& x, Wide divisor) {
  std::optional<Sum> reduced = drop_multiples(x, divisor);
  if (!reduced) return atom(floormod(build(x), make_constant(divisor, x.dtype)));
  const Sum& rest = *reduced;
  if (auto only = only_quotient(rest, divisor)) return rest.plus(-*only * divisor);

  // (4*a + b) % 16 == (4*a) % 16 + b when 0 <= b < 4, and (4*a) % 16 == 4 * (a % 4).
  if (auto split = split_low_digits(rest, divisor)) {
    if (is_power_of_two(divisor) || fits(split->high, x.dtype)) {
      return modulo(split->high, divisor).plus(split->low);
    }
  }
  Wide common = gcd(rest.content(), divisor);
  if (common > 1) return modulo(rest.over(common), divisor / common).times(common);
  if (auto remainder = modulo_atom(rest, divisor)) return *remainder;
  return atom(floormod(build(rest), make_constant(divisor, x.dtype)));
}

std::optional<Sum> Simplifier::modulo_atom(const Sum& x, Wide divisor) {
  if (Expr inner = uncast(x); inner && is_divisor(divisor, inner.dtype())) {
    return convert(modulo(normalize(inner), divisor), x.dtype);
  }
  Expr e = x.lone_atom();
  if (!e) return std::nullopt;
  // (a % 32) % 8 == a % 8
  if (auto modulus = modulus_of(e); modulus && *modulus % divisor == 0) {
    return modulo(normalize(e[0]), divisor);
  }
  // (a // 4) % 8 depends only on a % 32, which is known even if `a` wraps.
  if (auto weight = divisor_of(e); weight && is_divisor(*weight * divisor, x.dtype)) {
    Sum base = normalize(e[0]);
    std::optional<Sum> reduced = drop_multiples(base, *weight * divisor);
    if (reduced && reduced->terms.size() < base.terms.size()) {
      return modulo(divide(*reduced, *weight), divisor);
    }
  }
  return std::nullopt;
}

// A shorter sum with the same remainder as `x`, whether it is taken exactly or wrapped. Wrapping
// adds a multiple of 2^bits, which only a power of two overlooks: at the largest uint32,
// (x + 1) % 3 is 0 and not 1.
std::optional<Sum> Simplifier::drop_multiples(const Sum& x, Wide divisor) {
  std::optional<Sum> rest = is_power_of_two(divisor) ? x : unwrap(x);
  if (!rest) return std::nullopt;
  std::erase_if(rest->terms, [&](const Term& term) { return step_of(term) % divisor == 0; });
  rest->constant = floor_mod(rest->constant, divisor);
  return is_power_of_two(divisor) || fits(*rest, x.dtype) ? rest : std::nullopt;
}

// The exact x // divisor, if it is the same for every value of `x`.
std::optional<Wide> Simplifier::only_quotient(const Sum& x, Wide divisor) {
  Range range = exact_bounds(x).range;
  Wide quotient = floor_div(range.min, divisor);
  return quotient == floor_div(range.max, divisor) ? std::optional(quotient) : std::nullopt;
}

// x == high + low, where some factor g of `divisor` divides `high`, and 0 <= low < g. So `low`,
// which is not zero, never carries into the quotient.
std::optional<Simplifier::Split> Simplifier::split_low_digits(const Sum& x, Wide divisor) {
  for (const Term& candidate : x.terms) {
    Wide g = gcd(step_of(candidate), divisor);
    if (g == 1) continue;
    Sum low{x.dtype, x.constant};
    for (const Term& term : x.terms) {
      if (step_of(term) % g != 0) low.terms.push_back(term);
    }
    std::optional<Wide> carry = only_quotient(low, g);
    if (!carry) continue;
    low.constant -= *carry * g;
    if (low.content() != 0) return Split{x.plus(low, -1), low};
  }
  return std::nullopt;
}

// A number that divides every exact value of the term.
Wide Simplifier::step_of(const Term& term) {
  Wide step = 0;
  bool too_large = __builtin_mul_overflow(term.coefficient, bounds_.of(term.atom).multiple, &step);
  return gcd(too_large || gcd(step, 0) > (Wide{1} << 64) ? term.coefficient : step, 0);
}

// 4 * (a // 4) + a % 4 == a, and likewise for any two neighbouring digits of `a`.
Sum Simplifier::join_digits(Sum x) {
  x = x.wrapped();
  for (const Term& low_term : x.terms) {
    Digit low = as_digit(low_term.atom);
    if (low.radix == 0) continue;
    for (const Term& high_term : x.terms) {
      if (high_term.coefficient != low_term.coefficient * low.radix) continue;
      Digit high = as_digit(high_term.atom);
      Wide radix = low.radix * high.radix;
      if (high.weight != low.weight * low.radix || !equal(high.base, low.base)) continue;
      if (radix != 0 && !is_divisor(radix, x.dtype)) continue;
      Sum joined = divide(normalize(low.base), low.weight);
      if (radix != 0) joined = modulo(joined, radix);
      Sum others = x.plus(Sum{x.dtype, 0, {low_term, high_term}}, -1);
      Sum result = others.plus(joined.wrapped(), low_term.coefficient);
      return result.terms.size() < x.terms.size() ? join_digits(result) : result;
    }
  }
  return x;
}

}  // namespace ws::arith
