// Holds the language's arithmetic to Python's and NumPy's.
//
// The language promotes as C does, and a name keeps the dtype of its first value. Python has
// neither rule. Where the results are the same, nothing happens here. Where they may differ, this
// gives Python's if it is the only one that makes sense, and otherwise refuses.
#pragma once

#include <functional>
#include <unordered_map>

#include "arith/range.h"
#include "expr/literal.h"
#include "ir/python_ints.h"
#include "ir/stmt.h"

namespace ws::ir {

class Typing {
 public:
  using Combine = std::function<Expr(const Expr&, const Expr&)>;

  Expr binary(Op op, const Number& a, const Number& b);
  // `choose` of two values, which picks one of them.
  Expr choice(const Number& a, const Number& b, const Combine& choose);
  // `apply` of `value`, which keeps its dtype.
  Expr unary(const Expr& value, const std::function<Expr(const Expr&)>& apply);
  // Checks a call that has been built from `args`.
  Expr call(const Expr& call, const std::vector<Number>& args);
  // As a cast or a store that names `dtype` would convert it.
  Expr convert(const Number& value, DType dtype);
  // The same, where the user has written the cast.
  Expr cast_to(const Number& value, DType dtype);
  // Refuses a value whose bits, or with `as_index` whose number, NumPy would not agree on.
  void check_use(const Expr& value, bool as_index) const;

  // A variable, or a scalar's Load, has taken the dtype of `value`.
  void infer(const Expr& name, const Number& value);
  // `element`, which reads what a tile holds, with all that is known of the `value` put there.
  Expr stand_in(const Expr& element, const Number& value);
  // What to store to `target`.
  Expr assign(const Expr& target, const Number& value);
  void declare_scalar(const Expr& scalar) { names_[scalar[0].get()].keep = scalar; }
  // Something other than a store writes `target`.
  void forget(const Expr& target);
  // An id or a size. It is below `extent`, unless that is null.
  void declare_count(const Expr& var, const Expr& extent = {});
  // `is_typed` says that the user chose the index's dtype.
  void declare_loop(const For& loop, const Expr& start, const Expr& stop, bool is_typed);

  const IntegerOrigins& origins() const { return origins_; }

  std::vector<uint64_t> open_loops;  // The serial at which each began.

 private:
  // Why a value is defined only once it is converted to a narrow enough dtype.
  enum class Doubt : uint8_t {
    none,
    mixed_signs,
    long_literal,    // uint32 * 0x9E3779B1
    sign_bit,        // int32 ^ 0x80000000
    sign_bit_mask,   // int32 & 0x80000000, which can also be compared with what is not negative
    narrow_integer,  // uint8 - 48
  };
  // How NumPy's value differs from an expression's.
  struct Note {
    // Its dtype, if the language's is wider only because of a literal.
    DType dtype;
    Doubt doubt = Doubt::none;
    int low_bits = 0;  // In which the two agree, if there is a doubt.
    // A float32 made of literals and integers, which is a float64 in Python.
    bool is_untyped = false;
    bool is_rounded = false;
    Expr wide;                          // That float64; null if its digits are lost.
    Expr keep;                          // So that no other node gets this one's address.
    std::optional<arith::Range> range;  // Of a tile's element that stands for a narrow integer.

    bool is_settled_by(DType to) const;
  };
  struct Name {
    Note note;
    Expr keep;
    bool is_inferred = false;
    bool is_assigned = false;
    bool may_be_negative = false;
    bool is_python_int = false;                        // The unsigned index of a loop.
    std::optional<std::pair<int64_t, int64_t>> range;  // Of an id or an index: [first, second).
    std::optional<arith::Range> first_value;  // Of a narrow integer, until it is assigned again.
    bool holds_data = false;                  // It is made of more than ids, sizes and literals.
    std::vector<const Name*> sources;         // What it is not negative because of.
    // The serials of the last uses that an assignment later in the same loop must not undo.
    mutable uint64_t trusted_sign = 0;
    mutable uint64_t trusted_digits = 0;
  };

  const Name* name_of(const Expr& e) const;
  Note note_of(const Number& value) const;
  Expr noted(Expr e, Note note);
  // If not, adds to `sources` the names that the answer rests on.
  bool may_be_negative(const Expr& e, std::vector<const Name*>& sources) const;
  // If not, the caller relies on that.
  bool may_be_negative(const Expr& e) const;
  bool is_carried(const Expr& scalar, uint64_t use) const;
  Expr widened(const Number& value) const;
  std::pair<Expr, Expr> operands(Op op, const Number& a, const Number& b) const;
  Expr compare(Op op, const Number& a, const Number& b) const;
  Expr combine(Op op, const Number& a, const Number& b, const Combine& apply);
  void note_integers(Op op, const Number& a, const Number& b, const Expr& result, Note& note) const;
  void note_sign_bit(Op op, const Number& a, const Number& b, DType dtype, Note& note) const;
  Expr promoted_as_in_numpy(Op op, const Number& a, const Number& b);
  arith::Range range_of(const Expr& e) const;
  bool holds_data(const Expr& e) const;
  bool is_exact_in(const Expr& e, DType dtype) const;
  bool is_within(const Expr& e, int64_t most) const;
  void check_short_float(const Number& narrow, const Number& other, DType result) const;
  void require_whole(const Number& value) const;
  bool fits(const Expr& value, DType from, DType to) const;
  void check_narrowing(const Expr& target, const Number& value) const;

  std::unordered_map<const ExprNode*, Note> notes_;
  std::unordered_map<const ExprNode*, Name> names_;  // By variable, or by a scalar's storage.
  IntegerOrigins origins_;
};

}  // namespace ws::ir
