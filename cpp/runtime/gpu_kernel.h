#pragma once

#include <cuda.h>

#include <cstdint>
#include <string>
#include <vector>

#include "lower/launch.h"
#include "runtime/gpu.h"

namespace ws::runtime {

// One entry point of a cubin, ready to launch on one GPU.
//
// The code stays loaded for the life of the process, once per distinct cubin: a captured graph may
// replay it long after the last Python reference has gone, and nothing tells us of that.
class GpuKernel {
 public:
  GpuKernel(const Gpu& gpu, const std::string& cubin, const std::string& entry);

  [[nodiscard]] const Gpu& gpu() const { return *gpu_; }

  // The size of each parameter, as the cubin declares it.
  [[nodiscard]] std::vector<size_t> parameter_bytes() const;

  // The caller holds a ContextScope.
  void launch(const lower::Launch& launch, CUstream stream) const;

 private:
  const Gpu* gpu_;
  CUkernel kernel_ = nullptr;
  int static_shared_bytes_ = 0;
};

// The caller holds a ContextScope.
void encode_for_gpu(const TensorMap& map, EncodedTensorMap& encoded);

// A kernel and a stream, as the device of one launch.
class GpuDevice final : public lower::Device {
 public:
  GpuDevice(const GpuKernel& kernel, CUstream stream)
      : kernel_(kernel), stream_(stream), scope_(kernel.gpu()) {}

  void encode(const TensorMap& map, EncodedTensorMap& encoded) override {
    encode_for_gpu(map, encoded);
  }
  void launch(const lower::Launch& launch) override { kernel_.launch(launch, stream_); }

 private:
  const GpuKernel& kernel_;
  CUstream stream_;
  ContextScope scope_;
};

}  // namespace ws::runtime
