// vec_auto and vec_16b to vec_256b: copies by ld and st.
#include <algorithm>

#include "expr/ops.h"
#include "tile/copy/copy.h"

namespace ws::tile {
namespace {

// Loads in flight before the first is stored, to hide the latency of global memory.
constexpr int64_t kBatch = 4;

int word_bits_of(int64_t vector_bits) { return int(std::min<int64_t>(vector_bits, 32)); }

// Between global and shared memory, through a few registers.
Lowering staged(const Partition& plan, const std::string& hints, const Site& site) {
  return {[plan, hints, &site](Emitter& b) {
    int word_bits = word_bits_of(plan.bits());
    int64_t words = plan.bits() / word_bits;
    int64_t batch = kBatch;
    while (plan.vectors_per_thread % batch != 0) --batch;
    ir::Buffer stage = b.local("staged", batch * words, {DType::UInt, uint16_t(word_bits)});
    auto vector = [&](const Expr& i) {
      std::vector<Expr> registers;
      for (int64_t w = 0; w < words; ++w) registers.push_back(ir::element(stage, {i * words + w}));
      return registers;
    };
    repeat(b, plan.vectors_per_thread / batch, [&](const Expr& round) {
      b.unroll(batch, [&](const Expr& i) {
        access(b, true, plan.copy.src.space(), hints, plan.src(round * batch + i, site), vector(i));
      });
      b.unroll(batch, [&](const Expr& i) {
        access(b, false, plan.copy.dst.space(), hints, plan.dst(round * batch + i, site),
               vector(i));
      });
    });
  }};
}

// Between memory and the registers that the local layout gives each thread.
Lowering direct(const ThreadShare& share, int64_t vector, const std::string& hints,
                const Site& site) {
  return {[share, vector, hints, &site](Emitter& b) {
    int bits = share.memory.bits();
    int word_bits = word_bits_of(vector * bits);
    Expr base = share.registers.distributed ? share.base(site.thread, site) : make_int(0);
    b.when(share.takes_part, [&] {
      // Always expanded: registers cannot be indexed at run time.
      b.unroll(share.size() / vector, [&](const Expr& i) {
        std::vector<Expr> words;
        for (int64_t e = 0; e < vector; e += word_bits / bits) {
          Expr slot = share.registers.distance(share.register_iters, i * vector + e);
          words.push_back(share.registers.word(slot, word_bits));
        }
        Expr at = base + share.memory.distance(share.memory_iters, i * vector);
        access(b, share.loads, share.memory.space(), hints, share.memory.pointer(at), words);
      });
    });
  }};
}

// A vector's registers may be any, but the elements within one register are adjacent.
int64_t limit_by_registers(int64_t vector, const ThreadShare& share, int64_t packed) {
  return packed * share.memory.bits() >= 32 ? vector : std::min(vector, packed);
}

OrReason<Copy> between_spaces(OrReason<Copy> copy) {
  if (!copy || copy->dst.space() != copy->src.space()) return copy;
  return decline("copies between different memories, not {}", copy->direction());
}

bool uses_registers(const Copy& copy) {
  return copy.dst.space() == Space::local || copy.src.space() == Space::local;
}

OrReason<Lowering> plan_automatic(const Call& call, const Site& site) {
  OrReason<Copy> copy = between_spaces(copy_of(call, site));
  if (!copy) return copy.refusal();
  OrReason<std::string> hints = load_hints(call);
  if (!hints) return hints.refusal();
  if (!uses_registers(*copy)) {
    OrReason<Partition> plan = partition(*copy, 8, site);
    if (!plan) return plan.refusal();
    return staged(*plan, *hints, site);
  }
  OrReason<ThreadShare> share = share_of(*copy, site);
  if (!share) return share.refusal();
  sort_together(share->memory_iters, share->register_iters);
  int bits = share->memory.bits();
  int64_t run = aligned_run(share->memory, share->memory_iters, share->thread_steps, site);
  int64_t packed = aligned_run(share->registers, share->register_iters, {}, site);
  int64_t vector = limit_by_registers(std::min<int64_t>(run, 128 / bits), *share, packed);
  if (vector * bits < 8) return decline("needs whole, aligned bytes on both sides");
  return direct(*share, vector, *hints, site);
}

// The author promises that the box is aligned to its size, so it lies as an aligned box would. That
// gives it a layout even where its start cannot be proved to be aligned.
OrReason<Tile> promised_tile(ir::Region region, const Site& site) {
  if (region.buffer->dtype.bytes() > 4) {
    OrReason<ir::Region> words = retyped(region, dtypes::u32, site);
    if (!words) return words.refusal();
    region = *words;
  }
  OrReason<Tile> tile = tile_of(region, site);
  if (tile) return tile;
  std::vector<Expr> begin;
  for (auto& [min, extent] : region.ranges) {
    begin.push_back(start_along(region, begin.size()));
    int64_t count = as_int(site.facts.simplify(extent)).value_or(0);
    if (count > 0 && !is_constant(min)) min = floordiv(min, count) * count;
  }
  OrReason<Tile> aligned = tile_of(region, site);
  if (!aligned) return tile;
  layout::Layout plain = layout_of(region.buffer);
  plain.swizzle.reset();
  aligned->grouped.layout.offset = apply(plain, begin, region.buffer->shape);
  return aligned;
}

OrReason<Lowering> plan_forced(int bits, const Call& call, const Site& site) {
  if (site.threads != 1) return decline("is one thread's access; this scope has {}", site.threads);
  check_copy(call.region("dst"), call.region("src"), site);
  OrReason<Tile> dst = promised_tile(call.region("dst"), site);
  if (!dst) return dst.refusal();
  OrReason<Tile> src = promised_tile(call.region("src"), site);
  if (!src) return src.refusal();
  OrReason<Copy> copy = between_spaces(paired(*dst, *src));
  if (!copy) return copy.refusal();
  OrReason<std::string> hints = load_hints(call);
  if (!hints) return hints.refusal();
  int64_t vector = src->size();
  if (vector * src->bits() != bits) {
    return decline("moves exactly {} bits; these regions have {}", bits, vector * src->bits());
  }
  if (bits == 256 && !site.has("sm_100")) return decline("needs sm_100 or later");
  auto scattered = [&](const Tile& tile) {
    return decline("makes one access, but the {} elements of {} are not adjacent", vector,
                   tile.name());
  };
  if (!uses_registers(*copy)) {
    sort_by_memory(*copy);
    if (adjacent_run(*dst, copy->dst_iters) != vector) return scattered(*dst);
    if (adjacent_run(*src, copy->src_iters) != vector) return scattered(*src);
    return staged({*copy, vector, 1}, *hints, site);
  }
  OrReason<ThreadShare> share = share_of(*copy, site);
  if (!share) return share.refusal();
  sort_together(share->memory_iters, share->register_iters);
  if (adjacent_run(share->memory, share->memory_iters) != vector) return scattered(share->memory);
  // Unlike an address, a register that is named wrongly would never fault.
  int64_t packed = aligned_run(share->registers, share->register_iters, {}, site);
  if (limit_by_registers(vector, *share, packed) != vector) {
    return decline("needs the elements of {} to fill whole, aligned registers",
                   share->registers.name());
  }
  return direct(*share, vector, *hints, site);
}

}  // namespace

void add_vector_copies(Variants& variants) {
  variants.push_back({"copy", "vec_auto", 10, kLoadHints, plan_automatic});
  for (int bits : {16, 32, 64, 128, 256}) {
    auto plan = [bits](const Call& call, const Site& site) {
      return plan_forced(bits, call, site);
    };
    variants.push_back({"copy", format("vec_{}b", bits), 20, kLoadHints, plan, true});
  }
}

}  // namespace ws::tile
