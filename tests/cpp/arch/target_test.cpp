#include "arch/target.h"

#include <gtest/gtest.h>

#include "support/error.h"

namespace ws {
namespace {

TargetSet from(const char* floor) { return TargetSet::from(parse_target(floor)); }

TEST(Target, NamesParseBack) {
  for (Target target : all_targets()) EXPECT_EQ(parse_target(target.name()), target);
}

TEST(Target, UnknownNamesAreRefused) {
  for (const char* name : {"", "sm_75", "sm_80a", "sm_90f", "compute_90", "sm_90a "}) {
    EXPECT_THROW(parse_target(name), CompileError) << name;
  }
}

TEST(Target, AGpuGetsItsRichestTarget) {
  EXPECT_EQ(target_of_gpu(8, 9).name(), "sm_89");
  EXPECT_EQ(target_of_gpu(9, 0).name(), "sm_90a");
  EXPECT_EQ(target_of_gpu(9, 0).max_shared_bytes_per_block(), 232448);
}

TEST(TargetSet, FamilyFeaturesStayInTheirFamily) {
  for (const char* name : {"sm_100f", "sm_100a", "sm_103f", "sm_107a"}) {
    EXPECT_TRUE(from("sm_100f").contains(parse_target(name))) << name;
  }
  for (const char* name : {"sm_90a", "sm_100", "sm_103", "sm_110f", "sm_120a"}) {
    EXPECT_FALSE(from("sm_100f").contains(parse_target(name))) << name;
  }
}

TEST(TargetSet, SpecificFeaturesStayOnTheirGpu) {
  EXPECT_EQ(to_text(from("sm_90a") & from("sm_90")), "sm_90a");
  EXPECT_TRUE((from("sm_90a") & from("sm_100")).empty());
}

TEST(TargetSet, PrintsItsFloors) {
  EXPECT_EQ(to_text(from("sm_90") | from("sm_100f")), "sm_90 or later");
  EXPECT_EQ(to_text(from("sm_110f") | from("sm_100f")), "sm_100f or sm_110f");
}

}  // namespace
}  // namespace ws
