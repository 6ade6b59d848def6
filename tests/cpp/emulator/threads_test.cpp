// These are also what to run under ThreadSanitizer.
#include <gtest/gtest.h>

#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "emulator/launch.h"

namespace ws::emulator {
namespace {

constexpr uint32_t kCtas = 64;
constexpr uint32_t kThreads = kCtas * 32;

struct Outcome {
  std::vector<uint32_t> in = std::vector<uint32_t>(kThreads);
  std::vector<uint32_t> out = std::vector<uint32_t>(kThreads);
  std::string report;

  bool operator==(const Outcome&) const = default;
};

// In `body`, `%i` numbers the grid's threads, and `%x` and `%y` point at its elements of the
// arrays.
Outcome run(const std::string& body, uint32_t threads, bool check) {
  const Kernel kernel(R"(.version 8.0
    .target sm_90a
    .entry k(.param .u64 in, .param .u64 out) {
      .reg .b32 %i, %t, %v; .reg .b64 %in, %out, %x, %y; .reg .pred %last;
      ld.param.u64 %in, [in]; ld.param.u64 %out, [out];
      mov.u32 %i, %ctaid.x; mov.u32 %t, %tid.x; mad.lo.u32 %i, %i, 32, %t;
      mad.wide.u32 %x, %i, 4, %in; mad.wide.u32 %y, %i, 4, %out;
      setp.eq.u32 %last, %i, 2047;)" +
                          body + "}",
                      "k");
  Outcome outcome;
  std::iota(outcome.in.begin(), outcome.in.end(), 0);
  Launch launch{.grid = {kCtas, 1, 1}, .block = {32, 1, 1}, .check = check, .threads = threads};
  for (auto* array : {&outcome.in, &outcome.out}) {
    auto bytes = std::as_writable_bytes(std::span(*array));
    launch.regions.push_back({"array", bytes.data(), bytes.size()});
  }
  assign_addresses(launch.regions);
  for (const Region& region : launch.regions) {
    auto bytes = std::as_bytes(std::span(&region.address, 1));
    launch.arguments.emplace_back(bytes.begin(), bytes.end());
  }
  try {
    kernel.launch(launch);
  } catch (const EmulationError& error) {
    outcome.report = error.what();
  }
  return outcome;
}

void expect_no_difference(const std::string& body, bool is_reported) {
  for (bool check : {true, false}) {
    const Outcome expected = run(body, 1, check);
    EXPECT_EQ(!expected.report.empty(), is_reported && check) << expected.report;
    for (uint32_t threads : {2, 4, 4, 8, 8, 64}) EXPECT_TRUE(run(body, threads, check) == expected);
  }
}

TEST(Threads, CtasMayWriteNeighbouringBytes) {
  expect_no_difference(R"(and.b32 %v, %t, 31; shr.u32 %i, %i, 5; mad.lo.u32 %v, %v, 64, %i;
                          mad.wide.u32 %y, %v, 1, %out; st.global.u8 [%y], %v;)",
                       false);
}

TEST(Threads, AnArrayMayBeUpdatedInPlace) {
  const std::string body = "ld.global.u32 %v, [%x]; add.u32 %v, %v, 7; st.global.u32 [%x], %v;";
  expect_no_difference(body, false);
  EXPECT_EQ(run(body, 4, true).in.back(), kThreads + 6);
}

TEST(Threads, AWriteToWhatOtherCtasReadIsARace) {
  expect_no_difference(
      "ld.global.u32 %v, [%in]; st.global.u32 [%y], %v; @%last st.global.u32 [%in], 9;", true);
}

TEST(Threads, TwoWritesByDistantCtasAreARace) {
  expect_no_difference("st.global.u32 [%y], %i; @%last st.global.u32 [%out], %i;", true);
}

}  // namespace
}  // namespace ws::emulator
