// What the variants of copy and copy_async share.
#pragma once

#include "tile/operands/tile.h"
#include "tile/variant/variant.h"

namespace ws::tile {

// Throws CompileError unless the dtypes are equal.
void check_same_dtype(const ir::Region& dst, const ir::Region& src);
// The same, and the extents apart from ones.
void check_copy(const ir::Region& dst, const ir::Region& src, const Site& site);
// Why a group cannot store a local buffer that is not spread over it.
Refusal each_has_its_own(const ir::Buffer& registers, const Site& site);

inline const std::vector<std::string> kLoadHints = {"cache", "l1_evict", "l2_evict",
                                                    "prefetch_size"};
// The modifiers that those options ask of a load.
OrReason<std::string> load_hints(const Call& call);

// The two sides of a copy, with iters that agree in extent one by one. Elements wider than 32 bits
// are viewed as words.
struct Copy {
  Tile dst;
  Tile src;
  Iters dst_iters;
  Iters src_iters;

  bool is(Space from, Space to) const { return src.space() == from && dst.space() == to; }
  std::string direction() const { return format("{} to {}", src.space(), dst.space()); }
};
OrReason<Copy> copy_of(const Call& call, const Site& site);
OrReason<Copy> paired(Tile dst, Tile src);

// A copy between two memories, dealt out so that consecutive threads take consecutive vectors.
struct Partition {
  Copy copy;
  int64_t vector;  // Elements in each.
  int64_t vectors_per_thread;

  int64_t bits() const { return vector * copy.src.bits(); }
  Expr dst(const Expr& step, const Site& site) const;
  Expr src(const Expr& step, const Site& site) const;
};
// Takes the widest vector of `least_bits` to 128 bits that is aligned on both sides and gives
// every thread as many.
OrReason<Partition> partition(Copy copy, int least_bits, const Site& site);
// Puts the iters in the order of the global side's memory.
void sort_by_memory(Copy& copy);

// A copy between registers and memory, as one thread sees it.
struct ThreadShare : Pairing {
  Tile registers;
  Tile memory;
  bool loads;
  Expr takes_part;

  int64_t size() const { return size_of(register_iters); }
  // From the start of the memory tile to the first element of `thread`.
  Expr base(const Expr& thread, const Site& site) const;
};
OrReason<ThreadShare> share_of(const Copy& copy, const Site& site);

// A load or a store of adjacent unsigned words. `hints` are a load's modifiers.
void access(Emitter& b, bool loads, Space space, const std::string& hints, const Expr& pointer,
            const std::vector<Expr>& words);

// The variant `fallback`, which is right however the regions overlap.
OrReason<Lowering> plan_element_copy(const Call& call, const Site& site);

// Short loops are expanded, so that each address is a base and a constant.
void repeat(Emitter& b, int64_t count, const ir::Builder::LoopBody& body);

}  // namespace ws::tile
