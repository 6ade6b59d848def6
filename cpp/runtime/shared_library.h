#pragma once

#include <string>

namespace ws::runtime {

// A library opened with dlopen, so that the package imports where it is missing. It is never
// closed: NVIDIA's libraries keep threads and exit handlers.
class SharedLibrary {
 public:
  // `missing` starts the message of the DeviceError thrown if the library cannot be opened.
  SharedLibrary(std::string path, const std::string& missing);

  template <typename Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(symbol(name));
  }

 private:
  void* symbol(const char* name) const;

  std::string path_;
  void* handle_;
};

}  // namespace ws::runtime
