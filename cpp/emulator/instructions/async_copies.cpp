// `cp.async`, bulk copies without a tensor map, `st.async` and `red.async`.
#include <algorithm>

#include "emulator/decode/scope.h"
#include "emulator/instructions/bulk_completion.h"
#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/memory_operands.h"
#include "emulator/instructions/reduction.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

constexpr uint64_t kBulkAlignment = 16;

struct LaneCopy {
  int lane;
  uint64_t to;
  uint64_t from;
  // The rest of the destination is filled with zeros.
  uint32_t source_bytes;
};

void copy_lanes(AsyncAccess& memory, std::span<const LaneCopy> copies, size_t size) {
  for (const LaneCopy& copy : copies) {
    memory.act_as(copy.lane);
    std::array<std::byte, 16> bytes{};
    if (copy.source_bytes != 0) {
      std::ranges::copy(memory.read_surely(Space::generic, copy.from, copy.source_bytes),
                        bytes.begin());
    }
    memory.write(Space::generic, copy.to, std::span(bytes).first(size));
  }
}

void start_cp_async(WarpState& state, LaneMask lanes, std::vector<LaneCopy> copies, size_t size) {
  Time operation = state.cp_async.issued() + 1;
  issue_in_order(state, state.cp_async,
                 [origin = Origin(state, lanes, 0), copies = std::move(copies), operation, size] {
                   origin.perform(origin.state->actor(Unit::cp_async), origin.issue.lanes,
                                  operation,
                                  [&](AsyncAccess& memory) { copy_lanes(memory, copies, size); });
                 });
}

Execute decode_cp_async(Decoder& in) {
  in.expect_any({"ca", "cg"});
  in.expect_any({"shared", "shared::cta"});
  in.expect("global");
  bool has_policy = take_cache_hints(in);
  Address to = in.address(Space::shared);
  Address from = in.address(Space::global);
  auto size = uint32_t(in.immediate());
  if (size != 4 && size != 8 && size != 16) in.fail("it copies 4, 8 or 16 bytes");
  std::optional<Predicate> ignores_source;
  std::optional<Slot> source_size;
  if (in.next_is_predicate()) {
    ignores_source = in.predicate();
  } else if (in.operands_left() > (has_policy ? 1 : 0)) {
    source_size = in.source(Type::u32);
  }
  skip_cache_policy(in, has_policy);
  return [=](Warp& warp, LaneMask lanes) {
    WarpState& state = warp.state();
    Accessor memory(state);
    std::vector<LaneCopy> copies;
    copies.reserve(kWarpSize);
    for (int lane : each_lane(lanes)) {
      uint32_t bytes = source_size ? warp[*source_size][lane] : size;
      if (ignores_source && ignores_source->of(warp, lane)) bytes = 0;
      if (bytes > size) {
        throw Fault(FaultKind::out_of_bounds,
                    format("reads {} bytes for a copy of {}", bytes, size), lane);
      }
      memory.lane = lane;
      auto checked = [&](const Address& address, uint32_t count, bool writes) {
        return memory.locate(address.space, address.of(warp, lane), count, size, writes).address;
      };
      copies.push_back(
          {lane, checked(to, size, true), bytes == 0 ? 0 : checked(from, bytes, false), bytes});
    }
    start_cp_async(state, lanes, std::move(copies), size);
  };
}

Execute decode_commit_group(Decoder& in) {
  auto queue =
      in.mnemonic() == "cp.async.commit_group" ? &WarpState::cp_async : &WarpState::bulk_stores;
  return [=](Warp& warp, LaneMask lanes) { (warp.state().*queue).commit(lanes); };
}

Execute decode_wait_group(Decoder& in) {
  bool waits_for_all = in.mnemonic() == "cp.async.wait_all";
  uint64_t pending = waits_for_all ? 0 : in.immediate();
  return [=](Warp& warp, LaneMask lanes) {
    WarpState& state = warp.state();
    if (waits_for_all) state.cp_async.commit(lanes);
    learn_completion(state, lanes, state.actor(Unit::cp_async),
                     finish_groups(state.cp_async, lanes, pending));
  };
}

Execute decode_arrive_after_copies(Decoder& in) {
  bool counts_itself = !in.accept("noinc");
  in.type({Type::b64});
  Address address = in.address(in.space());
  return [=](Warp& warp, LaneMask lanes) {
    WarpState& state = warp.state();
    for_each_value(warp[address.base], address.mask, lanes, [&](uint64_t, LaneMask alike) {
      int lane = first_lane(alike);
      MbarrierRef barrier(state, lane, address.space, address.of(warp, lane));
      int count = std::popcount(alike);
      if (counts_itself) barrier->pending += count;
      Origin origin(state, alike, 0);
      VectorClocks copies = origin.clocks.as_executed();
      copies.seen.raise(state.actor(Unit::cp_async), alike, state.cp_async.issued());
      issue_in_order(state, state.cp_async, [=] { barrier.arrive_for(origin, count, copies); });
    });
  };
}

uint32_t bulk_size(Warp& warp, Slot size, int lane) {
  auto bytes = uint32_t(warp[size][lane]);
  if (bytes % kBulkAlignment != 0) {
    throw Fault(
        FaultKind::misaligned,
        format("copies {} bytes in bulk, which is not a multiple of {}", bytes, kBulkAlignment),
        lane);
  }
  return bytes;
}

// Bytes and their doubts, between the two sides of a copy.
struct Cargo {
  Cargo(AsyncAccess& memory, uint64_t from, size_t size) {
    AsyncAccess::Data data = memory.read(Space::generic, from, size);
    bytes.assign(data.bytes.begin(), data.bytes.end());
    doubts.assign(data.doubts.begin(), data.doubts.end());
  }

  std::vector<std::byte> bytes;
  std::vector<Doubt> doubts;
};

struct BulkCopy {
  Address to;
  Address from;
  Slot size = 0;
  std::optional<Reduction> reduction;
  bool has_policy = false;
};

Execute decode_bulk_to_shared(Decoder& in, const BulkCopy& copy) {
  in.scope().program().fills_shared_asynchronously = true;
  SharedTarget target{copy.to, in.address(copy.to.space)};
  if (accept_multicast(in)) target.block_mask = in.source(Type::b16);
  skip_cache_policy(in, copy.has_policy);
  return [=](Warp& warp, LaneMask lanes) {
    for (int lane : each_lane(lanes)) {
      uint32_t size = bulk_size(warp, copy.size, lane);
      uint64_t from = checked_address(warp.state(), lane, copy.from, size, kBulkAlignment, false);
      target.start(warp.state(), lane, size, kBulkAlignment,
                   [from, size, reduction = copy.reduction](AsyncAccess& memory, uint32_t to) {
                     Cargo cargo(memory, from, size);
                     deliver(memory, Space::cluster, to, cargo.bytes, reduction, cargo.doubts);
                   });
    }
  };
}

Execute decode_bulk_to_global(Decoder& in, const BulkCopy& copy) {
  bool is_masked = in.accept("cp_mask");
  skip_cache_policy(in, copy.has_policy);
  Slot mask = is_masked ? in.source(Type::b16) : 0;
  return [=](Warp& warp, LaneMask lanes) {
    WarpState& state = warp.state();
    for (int lane : each_lane(lanes)) {
      uint32_t size = bulk_size(warp, copy.size, lane);
      uint64_t from = checked_address(state, lane, copy.from, size, kBulkAlignment, false);
      uint64_t to = checked_address(state, lane, copy.to, size, kBulkAlignment, true);
      uint64_t kept = is_masked ? warp[mask][lane] : 0;
      // Calls `visit(offset, size)` for each run of bytes that is copied.
      auto for_each_run = [=](const auto& visit) {
        if (!is_masked) return visit(0, size);
        for (size_t i = 0; i < size; ++i) {
          if ((kept >> i % kBulkAlignment & 1) != 0) visit(i, 1);
        }
      };
      auto read = [=](AsyncAccess& memory) {
        std::vector<std::byte> bytes(size);
        for_each_run([&](size_t at, size_t count) {
          std::ranges::copy(memory.read_surely(Space::generic, from + at, count),
                            bytes.data() + at);
        });
        return bytes;
      };
      auto write = [=, reduction = copy.reduction](AsyncAccess& memory,
                                                   std::span<const std::byte> bytes) {
        for_each_run([&](size_t at, size_t count) {
          deliver(memory, Space::generic, to + at, bytes.subspan(at, count), reduction);
        });
      };
      start_bulk_store(state, lane, read, write);
    }
  };
}

Execute decode_bulk(Decoder& in) {
  BulkCopy copy{.has_policy = take_cache_hints(in)};
  Space to = in.space();
  Space from = in.space();
  if (in.mnemonic() == "cp.reduce.async.bulk") {
    take_strength(in);
    in.accept("noftz");
    copy.reduction = {Reduction::take_op(in), in.type()};
  }
  in.accept("weak");
  in.expect(to == Space::global ? "bulk_group" : "mbarrier::complete_tx::bytes");
  if (to != Space::global && to != Space::shared && to != Space::cluster) {
    in.fail("it needs a destination space");
  }
  copy.to = in.address(to);
  copy.from = in.address(from);
  copy.size = in.source(Type::u32);
  return to == Space::global ? decode_bulk_to_global(in, copy) : decode_bulk_to_shared(in, copy);
}

Execute decode_bulk_wait(Decoder& in) {
  bool only_reads = in.accept("read");
  uint64_t pending = in.immediate();
  return [=](Warp& warp, LaneMask lanes) {
    wait_for_bulk_stores(warp.state(), lanes, pending, only_reads);
  };
}

Execute decode_async_store(Decoder& in) {
  take_strength(in);
  in.expect("mbarrier::complete_tx::bytes");
  Space space = in.space();
  Payload payload(in);
  std::optional<Reduction> reduction;
  if (in.mnemonic() == "red.async") reduction = {Reduction::take_op(in), payload.type()};
  SharedTarget target{.destination = in.address(space), .proxy = 0};
  payload.take_sources(in);
  target.barrier = in.address(space);
  return [=](Warp& warp, LaneMask lanes) {
    size_t size = payload.size();
    for (int lane : each_lane(lanes)) {
      target.start(warp.state(), lane, size, size,
                   [size, reduction, bytes = payload.gather(warp, lane),
                    doubts = payload.gather_doubts(warp, lane)](AsyncAccess& memory, uint32_t to) {
                     deliver(memory, Space::cluster, to, std::span(bytes).first(size), reduction,
                             doubts);
                   });
    }
  };
}

}  // namespace

Mnemonics async_copy_instructions() {
  return {
      {"cp.async", decode_cp_async},
      {"cp.async.commit_group", decode_commit_group},
      {"cp.async.wait_group", decode_wait_group},
      {"cp.async.wait_all", decode_wait_group},
      {"cp.async.mbarrier.arrive", decode_arrive_after_copies},
      {"cp.async.bulk", decode_bulk},
      {"cp.reduce.async.bulk", decode_bulk},
      {"cp.async.bulk.commit_group", decode_commit_group},
      {"cp.async.bulk.wait_group", decode_bulk_wait},
      {"st.async", decode_async_store},
      {"red.async", decode_async_store},
  };
}

}  // namespace ws::emulator
