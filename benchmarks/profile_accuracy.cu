// Patterns of access, for profile_accuracy.py. Each runs as 32 CTAs of 256 threads, on two arrays
// of 2^20 floats and an array of as many random indices below 2^20.
#define KERNEL(name) extern "C" __global__ void name(const float* x, const int* indices, float* out)

constexpr int kSide = 1024;

__device__ int thread_in_grid() { return blockIdx.x * 256 + threadIdx.x; }
__device__ unsigned shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

KERNEL(coalesced) { out[thread_in_grid()] = x[thread_in_grid()]; }
KERNEL(misaligned) { out[thread_in_grid() + 3] = x[thread_in_grid() + 1]; }
KERNEL(strided) { out[thread_in_grid() * 2] = x[thread_in_grid() * 33]; }
KERNEL(gather) { out[thread_in_grid()] = x[indices[thread_in_grid()] % 4096]; }
KERNEL(vectors) { ((float4*)out)[thread_in_grid()] = ((const float4*)x)[thread_in_grid() / 2]; }

KERNEL(divergent) {
  int i = thread_in_grid();
  for (int n = indices[i] % 4; n > 0; --n) out[n * 8192 + i] = x[n * 8192 + i];
}

KERNEL(global_atomics) { atomicAdd(out + indices[thread_in_grid()] % 1024, x[thread_in_grid()]); }

template <int Pitch>
__device__ void transpose(const float* x, float* out) {
  __shared__ float tile[32][Pitch];
  int lane = threadIdx.x % 32, left = blockIdx.x * 32;
  for (int row = threadIdx.x / 32; row < 32; row += 8)
    tile[row][lane] = x[row * kSide + left + lane];
  __syncthreads();
  for (int row = threadIdx.x / 32; row < 32; row += 8)
    out[(left + row) * 32 + lane] = tile[lane][row];
}
KERNEL(transpose_unpadded) { transpose<32>(x, out); }
KERNEL(transpose_padded) { transpose<33>(x, out); }

KERNEL(tree_sum) {
  __shared__ float sums[256];
  sums[threadIdx.x] = x[thread_in_grid()];
  for (int step = 1; step < 256; step *= 2) {
    __syncthreads();
    int at = 2 * step * threadIdx.x;
    if (at < 256) sums[at] += *(volatile float*)&sums[at + step];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}

// Each thread loads a random element of a table in shared memory.
template <class Element>
__device__ void look_up(const float* x, const int* indices, float* out) {
  __shared__ Element table[256];
  table[threadIdx.x] = ((const Element*)x)[thread_in_grid()];
  __syncthreads();
  ((Element*)out)[thread_in_grid()] = table[indices[thread_in_grid()] % 256];
}
KERNEL(table_16_bit) { look_up<short>(x, indices, out); }
KERNEL(table_32_bit) { look_up<float>(x, indices, out); }
KERNEL(table_64_bit) { look_up<double>(x, indices, out); }
KERNEL(table_128_bit) { look_up<float4>(x, indices, out); }

KERNEL(shared_atomics) {
  __shared__ int bins[256];
  bins[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&bins[indices[thread_in_grid()] % 256], threadIdx.x);
  __syncthreads();
  ((int*)out)[thread_in_grid()] = bins[threadIdx.x];
}

// Each thread computes 4 x 4 elements of a GEMM's 64 x 64 tile.
KERNEL(sgemm) {
  __shared__ float4 a[16][16], b[16][16];
  int row = threadIdx.x / 16, column = threadIdx.x % 16;
  float4 acc[4] = {};
  for (int k = 0; k < 64; k += 16) {
    a[row][column] = ((const float4*)x)[(k + row) * 256 + blockIdx.x / 8 * 16 + column];
    b[row][column] = ((const float4*)x)[(k + row + 64) * 256 + blockIdx.x % 8 * 16 + column];
    __syncthreads();
    for (int i = 0; i < 16; ++i) {
      float4 p = a[i][row], q = b[i][column];
      float factors[] = {p.x, p.y, p.z, p.w};
      for (int j = 0; j < 4; ++j) {
        float f = factors[j];
        acc[j] = {acc[j].x + f * q.x, acc[j].y + f * q.y, acc[j].z + f * q.z, acc[j].w + f * q.w};
      }
    }
    __syncthreads();
  }
  for (int j = 0; j < 4; ++j) ((float4*)out)[thread_in_grid() * 4 + j] = acc[j];
}

// Stores rows of 128 bytes in pieces of 16, and loads them with ldmatrix.
template <bool Swizzled>
__device__ void load_matrices(const float* x, float* out) {
  __shared__ float4 tile[32][8];
  int row = threadIdx.x / 8, piece = threadIdx.x % 8, lane = threadIdx.x % 32;
  tile[row][piece ^ (Swizzled ? row % 8 : 0)] = ((const float4*)x)[thread_in_grid()];
  __syncthreads();
  int4 r;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
               : "r"(shared_address(&tile[lane][threadIdx.x / 32 ^ (Swizzled ? lane % 8 : 0)]))
               : "memory");
  ((int4*)out)[thread_in_grid()] = r;
}
KERNEL(ldmatrix_unswizzled) { load_matrices<false>(x, out); }
KERNEL(ldmatrix_swizzled) { load_matrices<true>(x, out); }

KERNEL(async_copy) {
  __shared__ float4 tile[256];
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16; cp.async.wait_all;"
               :
               : "r"(shared_address(&tile[threadIdx.x])), "l"((const float4*)x + thread_in_grid())
               : "memory");
  __syncthreads();
  ((float4*)out)[thread_in_grid()] = tile[255 - threadIdx.x];
}

// The assembler merges these eight loads of one word into two of four.
KERNEL(merged_loads) {
  __shared__ float partial[256];
  partial[threadIdx.x] = x[thread_in_grid()];
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < 8; ++i) sum += partial[i];
  out[thread_in_grid()] = sum;
}
