// Kernels that mostly move memory, for emulation_speed.py. Each CTA has 256 threads, and each
// matrix has rows of 1024.
constexpr int kColumns = 1024;

__device__ int thread_in_grid() { return blockIdx.x * 256 + threadIdx.x; }

// Gives every thread the sum of all the CTA's values.
__device__ float cta_sum(float value) {
  __shared__ float partial[8];
  for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  float sum = 0;
  for (int warp = 0; warp < 8; ++warp) sum += partial[warp];
  return sum;
}

extern "C" __global__ void add(const float* x, const float* y, float* out) {
  int i = thread_in_grid();
  out[i] = x[i] + y[i];
}

extern "C" __global__ void add_in_place(const float* x, const float*, float* out) {
  for (int i = blockIdx.x * kColumns + threadIdx.x, n = 0; n < 4; i += 256, ++n) out[i] += x[i];
}

extern "C" __global__ void copy_vectors(const float4* x, const float*, float4* out) {
  out[thread_in_grid()] = x[thread_in_grid()];
}

extern "C" __global__ void transpose(const float* x, const float*, float* out) {
  __shared__ float tile[32][33];
  int lane = threadIdx.x % 32, top = blockIdx.x / 32 * 32, left = blockIdx.x % 32 * 32;
  for (int row = threadIdx.x / 32; row < 32; row += 8) {
    tile[row][lane] = x[(top + row) * kColumns + left + lane];
  }
  __syncthreads();
  for (int row = threadIdx.x / 32; row < 32; row += 8) {
    out[(left + row) * gridDim.x + top + lane] = tile[lane][row];
  }
}

extern "C" __global__ void stencil(const float* x, const float*, float* out) {
  __shared__ float row[kColumns];
  int start = blockIdx.x * kColumns;
  for (int i = threadIdx.x; i < kColumns; i += 256) row[i] = x[start + i];
  __syncthreads();
  for (int i = threadIdx.x; i < kColumns; i += 256) {
    out[start + i] = row[(i - 1) & (kColumns - 1)] + row[i] + row[(i + 1) % kColumns];
  }
}

extern "C" __global__ void center_rows(const float* x, const float*, float* out) {
  int start = blockIdx.x * kColumns + threadIdx.x;
  float sum = 0;
  for (int i = 0; i < kColumns; i += 256) sum += x[start + i];
  float mean = cta_sum(sum) / kColumns;
  for (int i = 0; i < kColumns; i += 256) out[start + i] = x[start + i] - mean;
}

extern "C" __global__ void softmax_rows(const float4* x, const float*, float4* out) {
  float4 v = x[thread_in_grid()];
  v = {__expf(v.x), __expf(v.y), __expf(v.z), __expf(v.w)};
  float scale = 1 / cta_sum(v.x + v.y + v.z + v.w);
  out[thread_in_grid()] = {v.x * scale, v.y * scale, v.z * scale, v.w * scale};
}

// Its CTAs meet in an atomic, so it runs on one core.
extern "C" __global__ void dot(const float* x, const float* y, float* out) {
  int start = blockIdx.x * kColumns + threadIdx.x;
  float sum = 0;
  for (int i = 0; i < kColumns; i += 256) sum += x[start + i] * y[start + i];
  sum = cta_sum(sum);
  if (threadIdx.x == 0) atomicAdd(out, sum);
}
