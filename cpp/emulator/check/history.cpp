#include "emulator/check/history.h"

#include <algorithm>
#include <span>

namespace ws::emulator {
namespace {

// Whoever follows a lane's later access follows its earlier one too.
void keep_latest_of_each_lane(std::vector<Access>& records) {
  std::sort(records.begin(), records.end(), [](const Access& a, const Access& b) {
    return a.actor != b.actor ? a.actor < b.actor : a.time > b.time;
  });
  LaneMask covered = 0;
  for (size_t i = 0; i < records.size(); ++i) {
    if (i != 0 && records[i].actor != records[i - 1].actor) covered = 0;
    records[i].lanes &= ~std::exchange(covered, covered | records[i].lanes);
  }
  std::erase_if(records, [](const Access& record) { return record.lanes == 0; });
}

}  // namespace

void History::add_after_another_block(uint32_t cell, Access access, const Observer& observer) {
  Access& latest = latest_[cell];
  if (observer.observes_atomics) {
    if (!earlier_.empty()) drop_earlier(cell);
    latest = access;
  } else if (!observer.can_never_follow(latest)) {
    set_aside(cell, std::exchange(latest, access));
  } else if (!earlier_.empty()) {
    // Whatever would race with the others races with the latest.
    drop_earlier(cell);
    if (records_in_use_ != 0) return;
    earlier_ = RecycledVector<List>();
    records_ = RecycledVector<Record>();
    free_ = kNone;
  }
}

void History::add_row(uint32_t first, Access access, const Observer& observer) {
  LaneMask used = 0;
  for (const Access& record : std::span(&latest_[first], kWarpSize)) used |= record.lanes;
  if (used == 0) {
    cells_in_use_ += kWarpSize;
    return fill_row(&latest_[first], access);
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    access.lanes = lane_bit(lane);
    add(first + lane, access, observer);
  }
}

void History::clear_row(uint32_t first) {
  uint32_t used = 0;
  for (Access& record : std::span(&latest_[first], kWarpSize)) {
    used += std::exchange(record.lanes, 0) != 0 ? 1 : 0;
  }
  cells_in_use_ -= used;
}

void History::split_cells(int parts) {
  repeat_each(latest_, parts);
  cells_in_use_ *= parts;
  repeat_each(earlier_, parts);
  for (size_t cell = 0; cell < earlier_.size(); ++cell) {
    if (cell % parts == 0) continue;
    List copy{.pruned_at = earlier_[cell].pruned_at};
    for (const Access& access : accesses_of(earlier_[cell])) push(copy, access);
    earlier_[cell] = copy;
  }
}

void History::make_lists() {
  earlier_.resize(latest_.size());
  records_.resize(latest_.size());
}

void History::prune(uint32_t cell) {
  List& list = earlier_[cell];
  std::vector<Access> kept = accesses_of(list);
  keep_latest_of_each_lane(kept);
  drop_earlier(cell);
  for (const Access& access : kept) push(list, access);
  list.pruned_at = std::clamp<size_t>(2 * kept.size(), list.pruned_at, kMaxRecords);
}

void History::drop_earlier(uint32_t cell) {
  List& list = earlier_[cell];
  while (list.first != kNone) {
    free_ = std::exchange(list.first, std::exchange(records_[list.first].next, free_));
  }
  records_in_use_ -= std::exchange(list.size, 0);
}

std::vector<Access> History::accesses_of(const List& list) const {
  std::vector<Access> accesses(list.size);
  auto to = accesses.rbegin();
  for (uint32_t at = list.first; at != kNone; at = records_[at].next) *to++ = records_[at].access;
  return accesses;
}

}  // namespace ws::emulator
