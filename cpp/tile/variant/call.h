// The arguments of a tile call, by type. Asking for the wrong type throws CompileError.
#pragma once

#include "ir/stmt.h"

namespace ws::tile {

class Argument {
 public:
  Argument(std::string name, const ir::TileArg* given) : name_(std::move(name)), given_(given) {}

  // Whether it was given, and is not None.
  explicit operator bool() const;
  bool is_region() const;
  bool is_word() const;
  bool is_list() const;
  // Such as "mbar= of Tx.copy_async".
  const std::string& name() const { return name_; }

  const ir::Region& region() const;
  const Expr& value() const;
  const std::string& text() const;
  std::vector<Argument> list() const;

  // Each of these gives its last parameter if the argument is absent.
  Expr value_or(const Expr& otherwise) const { return *this ? value() : otherwise; }
  int64_t integer(int64_t otherwise = 0) const;
  bool flag(bool otherwise = false) const;
  // A string, which must be one of `choices` or the default itself.
  std::string word(const std::vector<std::string>& choices, std::string otherwise = "") const;

 private:
  template <class Kind>
  const Kind* as() const;
  [[noreturn]] void refuse(std::string_view wanted) const;

  std::string name_;
  const ir::TileArg* given_;
};

// The operands of a primitive, named and ordered as in its Python signature. Empty if there is no
// such primitive.
std::vector<std::string_view> operand_names(std::string_view op);

// What a call may accept with `allow=[...]`, which is otherwise refused.
enum class Allowance : uint8_t {
  lossy_promotion,          // Arithmetic in a dtype that cannot hold an operand.
  undeclared_replicas,      // An operand of Tx.gemm is in warps that its layout does not name.
  rows_on_datapath_f,       // Rows 0 to 63 of tensor memory mean the first 16 lanes of each warp.
  column_major_as_k_major,  // Unswizzled 128-byte columns mean the K-major layout of that size.
  unused_vec_len,           // A variant that has no vec_len= ignores it.
  one_thread_copy,    // The first thread does all of a copy that does not divide among the group.
  regions_by_thread,  // Each thread does its share of the region in memory that it names.
};
std::string to_text(Allowance allowance);

class Call {
 public:
  explicit Call(const ir::TileCall& call) : call_(call) {}

  const std::string& op() const { return call_.op; }
  const ir::TileCall& ir() const { return call_; }

  // `name` is one of the primitive's `operand_names`.
  Argument operand(std::string_view name) const;
  const ir::Region& region(std::string_view name) const { return operand(name).region(); }
  // The region that the call writes, whatever its primitive calls it.
  const ir::Region& destination() const;
  // Every operand that is a region, the destination first.
  std::vector<const ir::Region*> regions() const;

  Argument option(std::string_view key) const;
  // Throws CompileError if `allow=` holds anything but allowances.
  std::vector<Allowance> allowances() const;
  bool allows(Allowance allowance) const;

 private:
  const ir::TileCall& call_;
};

}  // namespace ws::tile
