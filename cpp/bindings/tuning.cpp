#include "bindings/bindings.h"
#include "tuning/gemm_model.h"

namespace ws::bindings {

void bind_tuning(py::module_& module) {
  using tuning::GemmModel;
  using tuning::GemmTiling;
  py::class_<GemmTiling>(module, "GemmTiling")
      .def(py::init<double, double, double, double, double, double, double, double, double, double,
                    double, double, double, double, double, double, double, double>(),
           py::kw_only(), "swap_ab"_a, "m"_a, "n"_a, "cluster_m"_a, "cluster_n"_a,
           "cluster_splits"_a, "k_tiles_per_grid_split"_a, "resident_clusters"_a, "raster_group"_a,
           "row_shift_step"_a, "column_shift_step"_a, "a_requests"_a, "b_requests"_a, "compute"_a,
           "energy"_a, "per_tile"_a, "once"_a, "handicap"_a);
  py::class_<GemmModel>(module, "GemmModel")
      .def(py::init<std::vector<GemmTiling>, double, double, double, double, double, double, double,
                    double, double, double, double, double, double, double, double>(),
           "tilings"_a, py::kw_only(), "num_sms"_a, "tile_k"_a, "itemsize"_a, "cold_load"_a,
           "multicast_load"_a, "zero_fill"_a, "tpc_sharing"_a, "l2_load"_a, "contention"_a,
           "dram_bytes_per_nanosecond"_a, "l2_bytes"_a, "refetch"_a, "reread"_a, "mma_energy"_a,
           "dram_energy"_a)
      .def("estimate", [](const GemmModel& self, size_t tiling, double count, double m, double n,
                          double k) { return self.estimate(tiling, {count, m, n, k}); })
      .def("ranked", [](const GemmModel& self, size_t rank, double count, double m, double n,
                        double k) { return self.ranked({count, m, n, k}, rank); });
}

}  // namespace ws::bindings
