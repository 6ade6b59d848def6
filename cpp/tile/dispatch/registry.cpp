#include "tile/dispatch/registry.h"

#include <algorithm>
#include <mutex>

namespace ws::tile {

// One function for each file of variants.
void add_vector_copies(Variants& variants);
void add_matrix_copy(Variants& variants);
void add_guarded_copies(Variants& variants);
void add_element_copy(Variants& variants);
void add_cp_async(Variants& variants);
void add_tma(Variants& variants);
void add_dsmem(Variants& variants);
void add_unboxed_copies(Variants& variants);
void add_tmem_registers(Variants& variants);
void add_tmem_from_shared(Variants& variants);
void add_tcgen05_mma(Variants& variants);
void add_register_elementwise(Variants& variants);
void add_shared_elementwise(Variants& variants);
void add_shuffling_cast(Variants& variants);
void add_mixed_elementwise(Variants& variants);
void add_packed_reductions(Variants& variants);
void add_local_reductions(Variants& variants);
void add_shared_reductions(Variants& variants);
void add_group_reductions(Variants& variants);
void add_scan(Variants& variants);
void add_print(Variants& variants);
void add_warp_permutation(Variants& variants);
void add_mma(Variants& variants);
void add_wgmma(Variants& variants);

namespace {

Variants built_in() {
  Variants variants;
  add_vector_copies(variants);
  add_matrix_copy(variants);
  add_guarded_copies(variants);
  add_element_copy(variants);
  add_cp_async(variants);
  add_tma(variants);
  add_dsmem(variants);
  add_unboxed_copies(variants);
  add_tmem_registers(variants);
  add_tmem_from_shared(variants);
  add_tcgen05_mma(variants);
  add_register_elementwise(variants);
  add_shared_elementwise(variants);
  add_shuffling_cast(variants);
  add_mixed_elementwise(variants);
  add_packed_reductions(variants);
  add_local_reductions(variants);
  add_shared_reductions(variants);
  add_group_reductions(variants);
  add_scan(variants);
  add_print(variants);
  add_warp_permutation(variants);
  add_mma(variants);
  add_wgmma(variants);
  return variants;
}

std::mutex registry_lock;

// Never destroyed, since that would release Python objects after the interpreter has gone.
Variants& registered() {
  static auto* variants = new Variants;
  return *variants;
}

}  // namespace

Variants all_variants() {
  Variants variants = built_in();
  std::scoped_lock lock(registry_lock);
  for (const Variant& added : registered()) {
    std::erase_if(variants,
                  [&](const Variant& v) { return v.op == added.op && v.name == added.name; });
    variants.push_back(added);
  }
  std::sort(variants.begin(), variants.end(), [](const Variant& a, const Variant& b) {
    return std::tie(b.priority, a.name, a.op) < std::tie(a.priority, b.name, b.op);
  });
  return variants;
}

void register_variant(Variant variant) {
  unregister_variant(variant.op, variant.name);
  std::scoped_lock lock(registry_lock);
  registered().push_back(std::move(variant));
}

void unregister_variant(std::string_view op, std::string_view name) {
  std::scoped_lock lock(registry_lock);
  std::erase_if(registered(), [&](const Variant& v) { return v.op == op && v.name == name; });
}

}  // namespace ws::tile
