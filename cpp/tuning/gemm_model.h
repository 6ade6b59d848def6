// Estimates the time of a persistent, tiled GEMM from its waves, its loads, its MMAs and its
// energy.
//
// The kernel library ranks its tilings with this whenever a call has a new shape, which in Python
// took many times as long as the launch. The tilings and every fitted coefficient come from there.
//
// Times are in nanoseconds. An energy is the time in which one SM's share of the power limit
// delivers it. Counts and flags are doubles too, so that no shape overflows them.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace ws::tuning {

// `count` products of (m, k) and (k, n). The sizes are positive.
struct GemmShape {
  double count;
  double m;
  double n;
  double k;
};

// What the model knows of one tiling.
struct GemmTiling {
  double swap_ab;  // Its rows are the n of the GEMM, and its columns the m.
  double m;        // The rows of one CTA.
  double n;
  double cluster_m;  // The CTAs of a cluster that multicast B.
  double cluster_n;
  double cluster_splits;  // Those that split K.
  // Unless this is 0, the grid splits K as far as fills the GPU, into at least so many K-tiles.
  double k_tiles_per_grid_split;
  double resident_clusters;
  double raster_group;
  // A tile that overhangs C is shifted back in steps of so many rows, or columns; 0 if never.
  double row_shift_step;
  double column_shift_step;

  // For one K-tile of one CTA.
  double a_requests;  // The rows of 128 bytes that it asks L2 for.
  double b_requests;
  double compute;  // Whatever overlaps the loads, and does not depend on the shape.
  double energy;   // Of moving its operands.

  double per_tile;
  double once;
  double handicap;  // The share by which it must beat the others.
};

struct GemmModel {
  std::vector<GemmTiling> tilings;
  double num_sms;
  double tile_k;
  double itemsize;  // Of A and B.

  // For each row of a K-tile. The two SMs of a TPC share their way to L2.
  double cold_load;  // Of a row that no other tile reads.
  double multicast_load;
  double zero_fill;
  double tpc_sharing;  // What the loads of the TPC's other SM add, as a share.
  double l2_load;      // If all SMs are at work.
  double contention;   // Likewise; it also slows a K-tile whose loads keep up.

  double dram_bytes_per_nanosecond;
  double l2_bytes;
  double refetch;  // The share of an operand that comes from DRAM twice, if several tiles read it.
  double reread;   // The share of B, if L2 is full, that does so for each group of rows of tiles.

  double mma_energy;   // Of an element of C, for one K-tile.
  double dram_energy;  // Of a byte.

  // The time of the tiling with this number, unless it cannot run the shape or is sure to lose.
  [[nodiscard]] std::optional<double> estimate(size_t tiling, const GemmShape& shape) const;

  // The number of the tiling that has `rank` better ones. Of two equal ones, the earlier is better.
  [[nodiscard]] std::optional<size_t> ranked(const GemmShape& shape, size_t rank) const;
};

}  // namespace ws::tuning
