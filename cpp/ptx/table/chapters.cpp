#include "ptx/table/chapters.h"

namespace ws::ptx {

std::span<const Chapter* const> all_chapters() {
  using namespace chapters;
  static const Chapter* const kAll[] = {
      &kInteger,         &kFloatingPoint, &kHalfPrecision, &kComparison, &kLogic,
      &kDataMovement,    &kConversion,    &kAsyncCopy,     &kTensorCopy, &kMultimem,
      &kSynchronization, &kAtomic,        &kMbarrier,      &kWarpMatrix, &kWmma,
      &kWgmma,           &kTcgen05,       &kMiscellaneous};
  return kAll;
}

std::string_view common_definitions() {
  return R"(
define tcgen05 = sm_100f|sm_110f
define blackwell = sm_100f|sm_110f|sm_120f
define scopes = cta cluster gpu sys
define policy = cache_policy:u64?.cache
define reports = mbarrier::report::disabled mbarrier::report::validity::per_element::ff
      mbarrier::report::validity::per_16bytes::(80000000 8000 80 8)
define multicasts = multicast::cluster multicast::cluster::16b multicast::cluster::32b
define cta_mask = cta_mask:mask_type?.multicast
define mask_width =
  let mask_type = u32 if multicast::cluster::32b
  let mask_type = u16
define natural_alignment =
  align addr = type*vec/8 if .vec
  align addr = type/8
)";
}

}  // namespace ws::ptx
