#include "runtime/shared_library.h"

#include <dlfcn.h>

#include <utility>

#include "support/error.h"
#include "support/text.h"

namespace ws::runtime {

SharedLibrary::SharedLibrary(std::string path, const std::string& missing)
    : path_(std::move(path)), handle_(dlopen(path_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw DeviceError(format("{} ({})", missing, dlerror()));
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) {
    throw DeviceError(format("{} has no {}: Warpsmith needs CUDA 13.0 or newer", path_, name));
  }
  return address;
}

}  // namespace ws::runtime
