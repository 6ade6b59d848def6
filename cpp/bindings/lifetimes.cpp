#include "bindings/lifetimes.h"

#include <atomic>
#include <deque>
#include <memory>
#include <tuple>
#include <utility>

#include "runtime/driver.h"
#include "runtime/stream.h"

namespace ws::bindings {
namespace {

struct InUse {
  runtime::Event done;
  std::vector<py::object> objects;
};

// Never destroyed: the interpreter has gone by then.
std::deque<InUse>& in_use() {
  static auto* const queue = new std::deque<InUse>;
  return *queue;
}

struct GraphOwned {
  std::vector<py::object> objects;
  GraphOwned* next = nullptr;
};

// A list of those whose graphs have gone, to which a thread of the driver adds.
std::atomic<GraphOwned*> orphans = nullptr;

void add_orphan(void* pointer) {
  auto* owned = static_cast<GraphOwned*>(pointer);
  owned->next = orphans.load();
  while (!orphans.compare_exchange_weak(owned->next, owned)) {
  }
}

}  // namespace

void keep_until_done(CUstream stream, std::vector<py::object> objects) {
  in_use().push_back({runtime::Event(stream, CU_EVENT_DISABLE_TIMING), std::move(objects)});
}

void keep_with_graph(CUgraph graph, std::vector<py::object> objects) {
  const char* const action = "keep a launch's arrays with its graph";
  auto owned = std::make_unique<GraphOwned>(GraphOwned{std::move(objects)});
  CUuserObject handle = nullptr;
  runtime::check(runtime::driver().cuUserObjectCreate(&handle, owned.get(), add_orphan, 1,
                                                      CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
                 action);
  std::ignore = owned.release();
  runtime::check(
      runtime::driver().cuGraphRetainUserObject(graph, handle, 1, CU_GRAPH_USER_OBJECT_MOVE),
      action);
}

void release_finished(std::optional<CUstream> launching) {
  // A finaliser may call back, so each entry leaves its list before it is destroyed.
  while (!in_use().empty() && !in_use().front().done.is_pending()) {
    const InUse finished = std::move(in_use().front());
    in_use().pop_front();
  }
  if (orphans.load(std::memory_order_relaxed) == nullptr) return;
  // Freeing waits for the GPU, so it is put off during a capture.
  if (launching && runtime::capture_of(*launching).graph != nullptr) return;
  for (GraphOwned* owned = orphans.exchange(nullptr); owned != nullptr;) {
    delete std::exchange(owned, owned->next);
  }
}

}  // namespace ws::bindings
