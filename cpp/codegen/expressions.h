#pragma once

#include "codegen/helpers.h"
#include "ir/names.h"

namespace ws::codegen {

// Writes the expressions of one CUDA function, and names its variables.
class ExpressionWriter {
 public:
  ExpressionWriter(Helpers& helpers, Span span);

  // Names `var`, and returns its type and name.
  std::string parameter(const Expr& var);
  // Keeps a function that raw CUDA defines from being hidden by a variable.
  void reserve(const std::string& name) { names_.reserve(name); }
  arith::Facts& facts() { return facts_; }

 protected:
  // C++'s, from loosest to tightest. Operators that readers mix up share a level and so always
  // get parentheses.
  enum Precedence : uint8_t { kChoice, kLogic, kCompare, kBits, kSum, kProduct, kUnary, kAtom };
  struct Code {
    std::string text;
    Precedence precedence = kAtom;
  };
  struct Variable {
    std::string name;
    DType held;  // If not void, this is a C variable of that dtype, and `var` is its address.
  };

  const std::string& declare(const Expr& var, DType held = {});
  std::string text(const Expr& e, int needed = kChoice);
  std::string list(const std::vector<Expr>& values);

  Helpers& helpers_;
  Span span_;
  arith::Facts facts_;
  ir::Names names_;
  std::unordered_map<const ExprNode*, Variable> variables_;

 private:
  Code code(const Expr& e);
  Code operation(const Expr& e, const std::function<std::string(const Expr&, int)>& operand);
  Code variable(const Expr& var) const;
  Code converted(const Type& to, const Expr& value);
  std::string offset(const Expr& e, int needed);
  Code pointer_to(DType element, const Expr& pointer, const Expr& index);
  Code loaded(const Expr& e);
  Code call(const Expr& e);
  Code raw_call(const Expr& e);
};

}  // namespace ws::codegen
