#include "tile/copy/copy.h"

#include <algorithm>
#include <bit>

#include "expr/ops.h"
#include "support/error.h"

namespace ws::tile {
namespace {

constexpr int64_t kMaxExpandedTrips = 32;

OrReason<Tile> tile_of_words(const ir::Region& region, const Site& site) {
  DType dtype = region.buffer->dtype;
  if (dtype.bytes() <= 4 && std::has_single_bit(uint64_t(dtype.bytes())))
    return tile_of(region, site);
  check_bounds(region, site);
  OrReason<ir::Region> words = retyped(region, dtypes::u32, site);
  if (!words) return words.refusal();
  return tile_of(*words, site);
}

std::string type_of(const std::vector<Expr>& words) {
  std::string type = format(".u{}", words[0].dtype().bits);
  return words.size() == 1 ? type : format(".v{}{}", words.size(), type);
}

}  // namespace

void check_same_dtype(const ir::Region& dst, const ir::Region& src) {
  if (dst.buffer->dtype != src.buffer->dtype) {
    throw CompileError(format("a copy keeps the dtype, but {} holds {} and {} holds {}",
                              dst.buffer->name, dst.buffer->dtype, src.buffer->name,
                              src.buffer->dtype))
        .help("convert with Tx.cast, or take the same bits with .view(dtype)");
  }
}

void check_copy(const ir::Region& dst, const ir::Region& src, const Site& site) {
  check_same_dtype(dst, src);
  layout::Shape to = shape_of(dst, site);
  layout::Shape from = shape_of(src, site);
  if (line_up(from, to)) return;
  throw CompileError(format("cannot copy {} of {} to {} of {}", layout::shape_text(from),
                            src.buffer->name, layout::shape_text(to), dst.buffer->name))
      .help("the extents, apart from ones, must be equal");
}

Refusal each_has_its_own(const ir::Buffer& registers, const Site& site) {
  return decline("each of the {} threads has its own {}; its layout must say which holds what",
                 site.threads, registers->name);
}

OrReason<Copy> copy_of(const Call& call, const Site& site) {
  check_copy(call.region("dst"), call.region("src"), site);
  if (const ir::Region& to = call.region("dst");
      to.buffer->space() != Space::local && repeats_elements(to, site)) {
    return decline("writes in any order, but {} repeats its elements", to.buffer->name);
  }
  OrReason<Tile> dst = tile_of_words(call.region("dst"), site);
  if (!dst) return dst.refusal();
  OrReason<Tile> src = tile_of_words(call.region("src"), site);
  if (!src) return src.refusal();
  return paired(*dst, *src);
}

OrReason<Copy> paired(Tile dst, Tile src) {
  if (dst.space() == Space::tmem || src.space() == Space::tmem) {
    return decline("does not reach tensor memory");
  }
  if (auto refusal = check_one_place(dst.buffer)) return *refusal;
  Iters dst_iters = dst.layout().shard;
  Iters src_iters = src.layout().shard;
  if (!refine_together(dst_iters, src_iters)) {
    return decline("the iters of {} and of {} do not nest", dst.layout(), src.layout());
  }
  return Copy{std::move(dst), std::move(src), dst_iters, src_iters};
}

Expr Partition::dst(const Expr& step, const Site& site) const {
  return copy.dst.pointer(
      copy.dst.distance(copy.dst_iters, (step * site.threads + site.thread) * vector));
}

Expr Partition::src(const Expr& step, const Site& site) const {
  return copy.src.pointer(
      copy.src.distance(copy.src_iters, (step * site.threads + site.thread) * vector));
}

void sort_by_memory(Copy& copy) {
  if (copy.dst.space() == Space::global) return sort_together(copy.dst_iters, copy.src_iters);
  sort_together(copy.src_iters, copy.dst_iters);
}

OrReason<Partition> partition(Copy copy, int least_bits, const Site& site) {
  sort_by_memory(copy);
  int bits = copy.src.bits();
  int64_t run = std::min({aligned_run(copy.dst, copy.dst_iters, {}, site),
                          aligned_run(copy.src, copy.src_iters, {}, site), int64_t{128} / bits});
  if (run * bits < least_bits) {
    return decline("needs aligned runs of {} bytes; these have {}", least_bits / 8,
                   double(run * bits) / 8);
  }
  int64_t size = copy.src.size();
  for (; run * bits >= least_bits; run /= 2) {
    if (size % (run * site.threads) == 0) return Partition{copy, run, size / (run * site.threads)};
  }
  return decline("{} bytes do not split evenly over {} threads in pieces of {} or more",
                 size * bits / 8, site.threads, std::max(least_bits, bits) / 8);
}

Expr ThreadShare::base(const Expr& thread, const Site& site) const {
  OrReason<Owner> owner = owner_of(registers, thread_iters, thread, site);
  Expr total = make_int(0);
  for (size_t i = 0; i < thread_steps.size(); ++i) {
    total = total + memory.distance({thread_steps[i]}, owner->digits[i]);
  }
  return total;
}

OrReason<ThreadShare> share_of(const Copy& copy, const Site& site) {
  bool loads = copy.dst.space() == Space::local;
  ThreadShare share =
      loads ? ThreadShare{pair_up(copy.dst_iters, copy.src_iters), copy.dst, copy.src, loads}
            : ThreadShare{pair_up(copy.src_iters, copy.dst_iters), copy.src, copy.dst, loads};
  if (share.registers.layout().swizzle) return decline("does not take swizzled registers");
  share.takes_part = make_bool(true);
  if (share.registers.distributed) {
    OrReason<Owner> owner = owner_of(share.registers, share.thread_iters, site.thread, site);
    if (!owner) return owner.refusal();
    share.takes_part = loads ? owner->holds : owner->holds_first_copy;
  } else if (!loads && site.threads > 1) {
    return each_has_its_own(share.registers.buffer, site);
  }
  return share;
}

OrReason<std::string> load_hints(const Call& call) {
  std::string hints;
  auto add = [&](const char* key, const std::vector<std::string>& choices) {
    if (std::string word = call.option(key).word(choices); !word.empty()) hints += "." + word;
  };
  add("cache", {"nc", "ca", "cg", "cs", "lu", "cv"});
  add("l1_evict", {"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
                   "L1::no_allocate"});
  add("l2_evict", {"L2::evict_normal", "L2::evict_first", "L2::evict_last"});
  add("prefetch_size", {"L2::64B", "L2::128B", "L2::256B"});
  const ir::BufferNode& src = *call.region("src").buffer;
  if (hints.empty() || src.space() == Space::global) return hints;
  return decline("cache hints are for loads from global memory, and {} is {}", src.name,
                 src.space());
}

void access(Emitter& b, bool loads, Space space, const std::string& hints, const Expr& pointer,
            const std::vector<Expr>& words) {
  if (space == Space::shared && words.size() == 8) {  // Only global memory takes 256 bits at once.
    access(b, loads, space, hints, pointer, {words.begin(), words.begin() + 4});
    Expr upper = address(dtypes::u32, pointer, make_int(4));
    return access(b, loads, space, hints, upper, {words.begin() + 4, words.end()});
  }
  std::vector<ptx::Argument> args(words.begin(), words.end());
  args.insert(loads ? args.end() : args.begin(), pointer);
  b.ptx(format("{}.{}{}{}", loads ? "ld" : "st", space, loads ? hints : "", type_of(words)), args);
}

void repeat(Emitter& b, int64_t count, const ir::Builder::LoopBody& body) {
  if (count == 1) return body(make_int(0));
  if (count <= kMaxExpandedTrips) return b.unroll(count, body);
  b.serial(make_int(count), body);
}

}  // namespace ws::tile
