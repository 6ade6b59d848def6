#include "arith/sum.h"

#include <algorithm>

#include "expr/ops.h"

namespace ws::arith {
namespace {

Wide nearest_to_zero(Wide value, DType dtype) {
  Wide period = Wide{1} << dtype.bits;
  Wide low = value & (period - 1);
  return low > period / 2 ? low - period : low;
}

void drop_zero_terms(std::vector<Term>& terms) {
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
}

}  // namespace

Expr Sum::lone_atom() const {
  bool alone = constant == 0 && terms.size() == 1 && terms[0].coefficient == 1;
  return alone ? terms[0].atom : Expr();
}

Wide Sum::content() const {
  Wide common = gcd(constant, 0);
  for (const Term& term : terms) common = gcd(common, term.coefficient);
  return common;
}

Sum Sum::plus(const Sum& other, Wide factor) const {
  Sum result = plus(factor * other.constant);
  for (const Term& term : other.terms) {
    auto like = std::find_if(result.terms.begin(), result.terms.end(),
                             [&](const Term& mine) { return equal(mine.atom, term.atom); });
    if (like == result.terms.end()) {
      result.terms.push_back({factor * term.coefficient, term.atom});
    } else {
      like->coefficient += factor * term.coefficient;
    }
  }
  drop_zero_terms(result.terms);
  return result;
}

Sum Sum::over(Wide divisor) const {
  Sum result = *this;
  result.constant /= divisor;
  for (Term& term : result.terms) term.coefficient /= divisor;
  return result;
}

Sum Sum::wrapped() const {
  Sum result = *this;
  result.constant = nearest_to_zero(constant, dtype);
  for (Term& term : result.terms) term.coefficient = nearest_to_zero(term.coefficient, dtype);
  drop_zero_terms(result.terms);
  return result;
}

Expr Sum::to_expr() const {
  Expr result;
  auto append = [&](Wide number, const Expr& atom) {
    Expr part = make_constant(number < 0 ? -number : number, dtype);
    if (atom) part = is_int(part, 1) ? atom : atom * part;
    if (number < 0) {
      result = (result ? result : make_int(0, dtype)) - part;
    } else {
      result = result ? result + part : part;
    }
  };
  for (const Term& term : terms) {
    if (term.coefficient > 0) append(term.coefficient, term.atom);
  }
  bool constant_leads = !result;  // 7 - x, not 0 - x + 7
  if (constant_leads) result = make_constant(constant, dtype);
  for (const Term& term : terms) {
    if (term.coefficient < 0) append(term.coefficient, term.atom);
  }
  if (!constant_leads && constant != 0) append(constant, {});
  return result;
}

}  // namespace ws::arith
