// Whether writing one region of memory can change another.
#pragma once

#include "analysis/pointers.h"
#include "layout/layout.h"

namespace ws::analysis {

// Answers for one place in a kernel, at which `facts` hold.
class AliasAnalysis {
 public:
  AliasAnalysis(const Pointers& pointers, const arith::Facts& facts)
      : pointers_(pointers), facts_(facts) {}

  Aliasing between(const ir::Buffer& a, const ir::Buffer& b) const;
  // False only if the two provably share no byte.
  bool may_overlap(const ir::Region& a, const ir::Region& b) const;
  // Whether `value` may load from the storage of `region`.
  bool may_read(const Expr& value, const ir::Region& region) const;
  // Whether the two have one shape, and are either the same elements in the same order or apart.
  // Then an element may be written as soon as its counterpart has been read.
  bool in_step(const ir::Region& a, const ir::Region& b) const;
  // Whether they would be, if the tensors that they lie in began at one address.
  bool in_step_if_one_tensor(const ir::Region& a, const ir::Region& b) const;

 private:
  const Pointers& pointers_;
  const arith::Facts& facts_;
};

// Whether the two place every element alike.
bool same_view(const ir::Buffer& a, const ir::Buffer& b);
// Whether each element provably has a place of its own. Run-time strides prove nothing.
bool is_one_to_one(const ir::Buffer& buffer);
// Whether each iter in memory steps past all that the shorter ones reach.
bool strides_nest(const layout::Iters& iters);

// Two tensor parameters that the code reads and writes in an order which suits no overlap.
struct Apart {
  Expr first;  // Their variables.
  Expr second;
  bool may_coincide = false;  // They may still start at one address.
  std::string reason;         // Ends with what the caller can do.
};

}  // namespace ws::analysis
