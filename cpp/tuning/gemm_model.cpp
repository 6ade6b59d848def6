#include "tuning/gemm_model.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace ws::tuning {
namespace {

constexpr double kOutputItemsize = 2;

// The time of activities that mostly overlap: their 4-norm, which is a little over the longest.
template <class... Times>
double overlapped(Times... times) {
  return std::sqrt(std::sqrt(((times * times * times * times) + ...)));
}

// How the tiles of one tiling cover one shape.
struct Cover {
  double rows;
  double columns;
  double k_tiles;
  double tiles_m;  // Of whole clusters.
  double tiles_n;
  double waves;
  double splits;
  double ctas;  // Over all the waves.
};

std::optional<Cover> cover(const GemmTiling& t, const GemmShape& shape, double tile_k) {
  Cover c{.rows = t.swap_ab != 0 ? shape.n : shape.m,
          .columns = t.swap_ab != 0 ? shape.m : shape.n,
          .k_tiles = std::ceil(shape.k / tile_k),
          .splits = t.cluster_splits};
  c.tiles_m = std::ceil(c.rows / (t.m * t.cluster_m));
  c.tiles_n = std::ceil(c.columns / (t.n * t.cluster_n));
  const double tiles = shape.count * c.tiles_m * c.tiles_n;
  c.waves = std::ceil(tiles / t.resident_clusters);
  if (c.splits > 1 && (c.waves > 1 || c.k_tiles < 2 * c.splits)) return std::nullopt;
  if (t.k_tiles_per_grid_split != 0) {
    c.splits =
        std::floor(std::min(t.resident_clusters / tiles, c.k_tiles / t.k_tiles_per_grid_split));
    if (c.splits < 2) return std::nullopt;
  }
  c.ctas = tiles * c.splits * t.cluster_m * t.cluster_n;
  return c;
}

// The rows that TMA fills with zeros in a K-tile of the slowest TPC, averaged over its tiles.
// `neighbour` weighs the TPC's other SM, if that has a tile of its own.
double zero_filled_rows(const GemmTiling& t, const Cover& c, double neighbour) {
  double of_a = c.tiles_m * t.m * t.cluster_m - c.rows;
  if (c.rows >= t.m) of_a -= std::floor(of_a / t.row_shift_step) * t.row_shift_step;
  double of_b = c.tiles_n * t.n * t.cluster_n - c.columns;
  if (c.columns > t.n && t.column_shift_step != 0) {
    const double room = std::min(of_b, t.m * t.cluster_n);
    of_b -= std::floor(room / t.column_shift_step) * t.column_shift_step;
  }
  auto at_edge = [&](double tiles) { return (1 + neighbour / tiles) / std::min(c.waves, tiles); };
  return of_a * at_edge(c.tiles_m) + of_b * at_edge(c.tiles_n);
}

double k_tile_time(const GemmModel& model, const GemmTiling& t, const Cover& c) {
  const bool multicasts = t.cluster_m * t.cluster_n > 1;
  const double sharing = multicasts || 2 * c.ctas > model.num_sms ? model.tpc_sharing : 0;
  const double cold = t.a_requests / std::sqrt(c.tiles_n) + t.b_requests / std::sqrt(c.tiles_m);
  const double received = t.a_requests * (t.cluster_n - 1) + t.b_requests * (t.cluster_m - 1);
  const double loads = (1 + sharing) * (model.cold_load * cold + model.multicast_load * received) +
                       model.zero_fill * zero_filled_rows(t, c, multicasts ? 0 : sharing);
  const double traffic = (t.a_requests + t.b_requests) * c.ctas / (model.num_sms * c.waves);
  return overlapped(t.compute, loads, model.l2_load * traffic) + model.contention * traffic;
}

// Those of one product.
double dram_bytes(const GemmModel& model, const GemmTiling& t, const Cover& c) {
  const double row_bytes = c.k_tiles * model.tile_k * model.itemsize;
  const double a = c.rows * row_bytes;
  const double b = c.columns * row_bytes;
  const double passes = std::min(std::ceil(c.tiles_m / t.raster_group), c.waves);
  double bytes = a + b + c.rows * c.columns * kOutputItemsize;
  if (c.tiles_n > 1 && t.cluster_n == 1) bytes += model.refetch * a;
  if (c.tiles_m > 1 && t.cluster_m == 1) bytes += model.refetch * b;
  return bytes + model.reread * std::min(b / model.l2_bytes, 1.0) * (passes - 1) * b;
}

}  // namespace

std::optional<double> GemmModel::estimate(size_t tiling, const GemmShape& shape) const {
  const GemmTiling& t = tilings.at(tiling);
  const std::optional<Cover> c = cover(t, shape, tile_k);
  if (!c) return std::nullopt;
  const double k_tiles = std::ceil(c->k_tiles / c->splits);
  const double bytes = shape.count * dram_bytes(*this, t, *c);
  const double all_tiles = c->waves * (k_tiles * k_tile_time(*this, t, *c) + t.per_tile);
  const double time = overlapped(all_tiles, bytes / dram_bytes_per_nanosecond) + t.once;

  // Past the power limit the clock falls, and the voltage with it, which makes up for half.
  const double energy = c->ctas * k_tiles * t.energy + dram_energy * bytes +
                        mma_energy * shape.count * shape.m * shape.n * c->k_tiles;
  return std::sqrt(time * std::max(time, energy / num_sms));
}

std::optional<size_t> GemmModel::ranked(const GemmShape& shape, size_t rank) const {
  std::vector<std::pair<double, size_t>> scores;
  scores.reserve(tilings.size());
  for (size_t number = 0; number < tilings.size(); ++number) {
    if (const std::optional<double> time = estimate(number, shape))
      scores.emplace_back(*time * (1 + tilings[number].handicap), number);
  }
  if (rank >= scores.size()) return std::nullopt;
  const auto found = scores.begin() + std::ptrdiff_t(rank);
  std::ranges::nth_element(scores, found);
  return found->second;
}

}  // namespace ws::tuning
