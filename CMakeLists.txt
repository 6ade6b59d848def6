cmake_minimum_required(VERSION 3.25)
project(warpsmith LANGUAGES CXX)

option(WARPSMITH_TESTS "Build the C++ tests" OFF)
option(WARPSMITH_IN_PLACE "Put the extension module into python/warpsmith" OFF)
# A third of the time of a cold build. A file's own names must then be unique in its folder.
option(CMAKE_UNITY_BUILD "Compile each folder as one unit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Only the emulator's inner loops and the launch path repay the time that an optimising build takes.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
# GCC otherwise spends a tenth of its time collecting garbage that a folder soon makes again.
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=1000000>")

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

# The build requirements ship pybind11 and the CUDA and DLPack headers inside Python packages.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*sys.path, sep=';', end='')"
  OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)
find_package(pybind11 CONFIG REQUIRED HINTS ${python_path} PATH_SUFFIXES pybind11/share/cmake)
find_path(CUDA_HEADERS nvrtc.h REQUIRED
  HINTS ${python_path} ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES nvidia/cu13/include include)
find_path(DLPACK_HEADERS dlpack/dlpack.h REQUIRED HINTS ${python_path} PATH_SUFFIXES tvm_ffi/include)

# One library per folder of cpp/, linked to the folders that it may use.
function(warpsmith_folder name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "cpp/${name}/*.cpp")
  list(TRANSFORM ARGN PREPEND ws_)
  add_library(ws_${name} STATIC ${sources})
  target_include_directories(ws_${name} PUBLIC cpp)
  target_link_libraries(ws_${name} PUBLIC ${ARGN})
endfunction()

warpsmith_folder(support)
warpsmith_folder(arch support)
warpsmith_folder(expr support)
warpsmith_folder(arith expr)
warpsmith_folder(layout arith)
warpsmith_folder(ptx arch expr)
warpsmith_folder(ir layout ptx)
warpsmith_folder(analysis ir)
warpsmith_folder(tile analysis)
warpsmith_folder(plan arch expr)
warpsmith_folder(lower tile plan)
warpsmith_folder(codegen lower)
warpsmith_folder(compiler codegen)
warpsmith_folder(compat tile)
warpsmith_folder(emulator arch)
warpsmith_folder(runtime plan emulator)
warpsmith_folder(tuning)

set(optimised "$<$<CONFIG:Release>:-O2>")
target_compile_options(ws_plan PRIVATE ${optimised})
target_compile_options(ws_emulator PRIVATE ${optimised})
target_compile_options(ws_tuning PRIVATE ${optimised})
target_compile_options(ws_runtime PRIVATE ${optimised})
target_include_directories(ws_runtime SYSTEM PUBLIC ${CUDA_HEADERS} ${DLPACK_HEADERS})
target_link_libraries(ws_runtime PUBLIC ${CMAKE_DL_LIBS} Threads::Threads)

file(GLOB bindings CONFIGURE_DEPENDS "cpp/bindings/*.cpp")
# What each launch runs is one optimised unit.
set(launcher arguments arrays launch lifetimes stream_use torch workspace)
list(TRANSFORM launcher REPLACE ".+" "${PROJECT_SOURCE_DIR}/cpp/bindings/\\0.cpp")
list(REMOVE_ITEM bindings ${launcher})
add_library(ws_launcher OBJECT ${launcher})
target_compile_options(ws_launcher PRIVATE ${optimised})
target_link_libraries(ws_launcher PUBLIC ws_compiler ws_runtime pybind11::module)
pybind11_add_module(_core NO_EXTRAS ${bindings})
target_link_libraries(_core PRIVATE ws_launcher ws_compat ws_tuning)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REPLACE "version = " "WARPSMITH_VERSION=" version "${version}")
target_compile_definitions(_core PRIVATE "${version}")
# These build a quarter faster with -Og, and take little of a kernel's compile.
foreach(target IN ITEMS ws_ptx ws_tile ws_compiler ws_compat _core)
  target_compile_options(${target} PRIVATE "$<$<CONFIG:Release>:-Og>")
endforeach()
target_link_options(_core PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cpp/bindings/exports.map")
if(WARPSMITH_IN_PLACE)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_SOURCE_DIR}/python/warpsmith")
endif()
install(TARGETS _core LIBRARY DESTINATION warpsmith)

if(WARPSMITH_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
