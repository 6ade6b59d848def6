#include "emulator/check/shadow.h"

#include <algorithm>
#include <bit>

namespace ws::emulator {
namespace {

constexpr int kPageBits = 10;
constexpr std::uint32_t kPageBytes = 1 << kPageBits;
constexpr std::uint64_t kPagesPerTable = 256;
constexpr int kWidestCellBits = 4;

// Way 0 holds a cell's last ordinary write. The others hold what has touched it since.
constexpr int kWriteWay = 0;
constexpr int kSharedWays = 31;
constexpr int kGlobalWays = 4;
constexpr std::uint32_t kInitializedBit = 1U << kSharedWays;
constexpr std::uint32_t kLaterWays = kInitializedBit - 2;

LaneMask lanes_after(const LaneTimes* times, LaneMask lanes, Time time) {
  if (times == nullptr) return lanes;
  LaneMask after = 0;
  for (const int lane : each_lane(lanes)) after |= (*times)[lane] < time ? lane_bit(lane) : 0;
  return after;
}

template <class Item>
void repeat_each(std::vector<Item>& items, int times) {
  std::vector<Item> repeated;
  repeated.reserve(items.size() * times);
  for (const Item& item : items) repeated.insert(repeated.end(), times, item);
  items = std::move(repeated);
}

}  // namespace

void Observer::know(const Knowledge& knowledge) {
  if (knowledge_ != &knowledge) forget();
  knowledge_ = &knowledge;
}

LaneMask Observer::unordered_lanes(const Access& earlier) {
  LaneMask lanes = earlier.lanes;
  if (earlier.actor == access.actor && !access.is(Access::asynchronous)) {
    lanes &= ~access.lanes;
    if (lanes == 0 || earlier.time <= synchronized_until) return 0;
  }
  if (cached_actor_ != earlier.actor) {
    cached_actor_ = earlier.actor;
    cached_times_ = knowledge_->seen.find(earlier.actor);
  }
  return lanes_after(cached_times_, lanes, earlier.time);
}

struct Shadow::Page {
  int cell_bits = kWidestCellBits;
  /// Whether any way but the first holds a write, which reads must then look for.
  bool has_later_writes = false;
  /// For each cell: a bit for each way in use, and `kInitializedBit`.
  std::vector<std::uint32_t> used = std::vector<std::uint32_t>(kPageBytes >> kWidestCellBits);
  /// Each is allocated on first use.
  std::vector<std::vector<Access>> ways;

  void narrow_cells(int bits) {
    const int parts = 1 << (cell_bits - bits);
    repeat_each(used, parts);
    for (std::vector<Access>& way : ways) repeat_each(way, parts);
    cell_bits = bits;
  }
};

/// One cell of a page, as one access meets it.
class Shadow::Cell {
 public:
  Cell(Page& page, std::uint32_t index, Memory memory, Observer& observer)
      : page_(page),
        index_(index),
        used_(page.used[index]),
        memory_(memory),
        observer_(observer),
        access_(observer.access) {}

  /// Returns false, with `finding` filled in but for its offset, if something is wrong.
  bool touch(bool same_value, Finding& finding) {
    if (same_value && repeats_last_write()) {
      Access repeat = access_;
      repeat.flags |= Access::repeat;
      remember(repeat);
      return true;
    }
    if (!check_last_write(finding) || !check_later_accesses(finding)) return false;
    const bool reads_garbage =
        memory_ == Memory::shared && access_.is(Access::reads) && (used_ & kInitializedBit) == 0;
    if (access_.is(Access::writes) && !access_.is(Access::strong)) {
      used_ = 0;
      put(kWriteWay, access_);
    } else {
      remember(access_);
    }
    if (access_.is(Access::writes)) used_ |= kInitializedBit;
    if (reads_garbage) finding.kind = Finding::Kind::uninitialized;
    return !reads_garbage;
  }

 private:
  [[nodiscard]] bool has(int way) const { return (used_ >> way & 1U) != 0; }
  [[nodiscard]] Access& at(int way) const { return page_.ways[way][index_]; }

  // Compilers have several threads store one value to one place, and any order gives that value.
  bool repeats_last_write() {
    if (!has(kWriteWay) || access_.is(Access::strong)) return false;
    const Access& write = at(kWriteWay);
    return !write.is(Access::asynchronous) &&
           write.actor / observer_.actors_per_block == access_.actor / observer_.actors_per_block &&
           observer_.unordered_lanes(write) != 0;
  }

  bool follows_a_repeat() {
    for (const int way : each_lane(used_ & kLaterWays)) {
      const Access& other = at(way);
      if (other.is(Access::repeat) && observer_.unordered_lanes(other) != other.lanes) return true;
    }
    return false;
  }

  bool check_last_write(Finding& finding) {
    if (!has(kWriteWay) || check(at(kWriteWay), finding)) return true;
    return finding.kind == Finding::Kind::unordered && !access_.is(Access::writes) &&
           follows_a_repeat();
  }

  bool check_later_accesses(Finding& finding) {
    const bool writes = access_.is(Access::writes);
    if (!writes && !page_.has_later_writes) return true;
    for (const int way : each_lane(used_ & kLaterWays)) {
      const Access& other = at(way);
      const bool conflicts = writes || (other.is(Access::writes) && !other.is(Access::repeat));
      if (conflicts && !morally_strong(other) && !check(other, finding)) return false;
    }
    return true;
  }

  [[nodiscard]] bool morally_strong(const Access& other) const {
    if (!access_.is(Access::strong) || !other.is(Access::strong)) return false;
    if (!access_.is(Access::cluster_scope) && !other.is(Access::cluster_scope)) return true;
    return other.actor / observer_.actors_per_cluster ==
           access_.actor / observer_.actors_per_cluster;
  }

  bool check(const Access& other, Finding& finding) {
    finding.kind = Finding::Kind::unordered;
    LaneMask lanes = observer_.unordered_lanes(other);
    if (lanes == 0 && access_.is(Access::async_proxy) && other.is(Access::writes) &&
        !other.is(Access::asynchronous) && !other.is(Access::needs_no_proxy_fence)) {
      const Knowledge& known = observer_.knowledge();
      const Clock& fenced = memory_ == Memory::shared ? known.fenced_shared : known.fenced_global;
      finding.kind = Finding::Kind::missing_proxy_fence;
      lanes = lanes_after(fenced.find(other.actor), other.lanes, other.time);
    }
    if (lanes == 0) return true;
    finding.other = other;
    finding.other.lanes = lanes;
    return false;
  }

  // Shared memory has a way for each of its few actors. Global memory is too big for that: it
  // keeps its first reader, which shows races between blocks, and two of the latest.
  [[nodiscard]] int way_for(const Access& access) const {
    if (memory_ == Memory::shared) {
      return 1 +
             (access.actor / kActorsPerWarp + access.actor % kActorsPerWarp * 13 + access.flags) %
                 (kSharedWays - 1);
    }
    for (int way = 1; way < kGlobalWays; ++way) {
      if (!has(way) || (at(way).actor == access.actor && at(way).flags == access.flags)) return way;
    }
    return kGlobalWays - 1 - (access.actor / kActorsPerWarp % 2);
  }

  void remember(Access access) {
    const int way = way_for(access);
    if (has(way)) {
      const Access& old = at(way);
      if (old.actor == access.actor && old.time == access.time && old.flags == access.flags) {
        access.lanes |= old.lanes;
      }
    }
    put(way, access);
    page_.has_later_writes |= access.is(Access::writes);
  }

  void put(int way, const Access& access) {
    if (page_.ways.size() <= static_cast<std::size_t>(way)) page_.ways.resize(way + 1);
    if (page_.ways[way].empty()) page_.ways[way].resize(page_.used.size());
    at(way) = access;
    used_ |= 1U << way;
  }

  Page& page_;
  std::uint32_t index_;
  std::uint32_t& used_;
  Memory memory_;
  Observer& observer_;
  const Access& access_;
};

Shadow::Shadow(Memory memory) : memory_(memory) {}
Shadow::Shadow(Shadow&&) noexcept = default;
Shadow& Shadow::operator=(Shadow&&) noexcept = default;
Shadow::~Shadow() = default;

Shadow::Page& Shadow::page_at(std::uint64_t offset) {
  const std::uint64_t number = offset >> kPageBits;
  if (pages_.size() <= number / kPagesPerTable) pages_.resize(number / kPagesPerTable + 1);
  auto& table = pages_[number / kPagesPerTable];
  if (table.empty()) table.resize(kPagesPerTable);
  std::unique_ptr<Page>& page = table[number % kPagesPerTable];
  if (page == nullptr) page = std::make_unique<Page>();
  return *page;
}

std::optional<Finding> Shadow::touch(Observer& observer, std::uint64_t offset, std::uint64_t size,
                                     bool same_value) {
  std::optional<std::uint64_t> first_unwritten;
  Finding finding;
  const int cell_bits = std::countr_zero(offset | size | kPageBytes);
  for (const std::uint64_t end = offset + size; offset < end;) {
    Page& page = page_at(offset);
    if (cell_bits < page.cell_bits) page.narrow_cells(cell_bits);
    for (const std::uint64_t stop = std::min(end, (offset | (kPageBytes - 1)) + 1); offset < stop;
         offset += 1U << page.cell_bits) {
      Cell cell(page, offset % kPageBytes >> page.cell_bits, memory_, observer);
      if (cell.touch(same_value, finding)) continue;
      finding.offset = offset;
      if (finding.kind != Finding::Kind::uninitialized) return finding;
      if (!first_unwritten) first_unwritten = offset;
    }
  }
  if (!first_unwritten) return std::nullopt;
  return Finding{Finding::Kind::uninitialized, *first_unwritten};
}

}  // namespace ws::emulator
