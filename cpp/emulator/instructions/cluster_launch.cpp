// Cluster launch control: a running cluster takes over the work of one that has not started.
#include <algorithm>
#include <bit>

#include "emulator/decode/scope.h"
#include "emulator/instructions/bulk_completion.h"
#include "emulator/instructions/instruction_set.h"

namespace ws::emulator {
namespace {

// The opaque 16 bytes that `try_cancel` writes.
struct Response {
  Dim3 first_block{};
  uint32_t is_cancelled = 0;
};

// A GPU may refuse while clusters remain. The seed does now and then, so that both the stolen and
// the launched start of a cluster are exercised.
Response cancel_a_cluster(Machine& machine) {
  constexpr uint64_t kRequestsPerRefusal = 8;
  if (machine.unstarted.empty()) return {};
  if (machine.random(kRequestsPerRefusal) == 0) return {};
  return {machine.block_index(machine.unstarted.take_lowest() * machine.blocks_per_cluster), 1};
}

Execute decode_try_cancel(Decoder& in) {
  in.expect("async");
  in.expect("mbarrier::complete_tx::bytes");
  in.type({Type::b128});
  in.scope().program().fills_shared_asynchronously = true;
  in.scope().program().observes_schedule = true;
  Space space = in.space();
  SharedTarget target{.destination = in.address(space),
                      .barrier = in.address(space),
                      .to_every_block = in.accept("multicast::cluster::all")};
  return [=](Warp& warp, LaneMask lanes) {
    for (int lane : each_lane(lanes)) {
      target.start(
          warp.state(), lane, sizeof(Response), sizeof(Response),
          [response = cancel_a_cluster(warp.state().machine)](AsyncAccess& memory, uint32_t to) {
            memory.write(Space::cluster, to, std::as_bytes(std::span(&response, 1)));
          });
    }
  };
}

Execute decode_query_cancel(Decoder& in) {
  // Each names the first word of the response that the instruction gives.
  std::initializer_list<std::string_view> queries{"get_first_ctaid::x", "get_first_ctaid::y",
                                                  "get_first_ctaid::z", "is_canceled"};
  bool gives_all = in.accept("get_first_ctaid");
  if (gives_all) in.expect("v4");
  size_t first = gives_all ? 0
                           : std::find(queries.begin(), queries.end(), in.expect_any(queries)) -
                                 queries.begin();
  in.type({Type::pred, Type::b32});
  in.type({Type::b128});
  std::vector<Slot> results = in.destinations(gives_all ? 4 : 1);
  Slot response = in.source(Type::b128);
  return [=](Warp& warp, LaneMask lanes) {
    for (int lane : each_lane(lanes)) {
      auto words = std::bit_cast<std::array<uint32_t, 4>>(
          std::array{warp[response][lane], warp[response + 1][lane]});
      for (size_t i = 0; i < results.size(); ++i) warp[results[i]][lane] = words[first + i];
    }
  };
}

}  // namespace

Mnemonics cluster_launch_instructions() {
  return {
      {"clusterlaunchcontrol.try_cancel", decode_try_cancel},
      {"clusterlaunchcontrol.query_cancel", decode_query_cancel, true},
  };
}

}  // namespace ws::emulator
