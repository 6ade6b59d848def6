// The floor under any launcher: cuLaunchKernelEx in a loop of C.
#include <cuda.h>

// Launches `add(x, y, z, n)` of a cubin `count` times, in the current context.
CUresult launch_many(const void* cubin, const char* entry, void* x, void* y, void* z, int n, int count) {
  static CUmodule module;
  static CUfunction function;
  CUresult result = CUDA_SUCCESS;
  if (!module) {
    result = cuModuleLoadData(&module, cubin);
    if (result == CUDA_SUCCESS) result = cuModuleGetFunction(&function, module, entry);
  }
  CUlaunchConfig config = {(n + 255) / 256, 1, 1, 256, 1, 1};
  void* parameters[] = {&x, &y, &z, &n};
  while (result == CUDA_SUCCESS && count--) result = cuLaunchKernelEx(&config, function, parameters, 0);
  return result;
}
