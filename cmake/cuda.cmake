# The CUDA kernels, as the object library halfulp_cuda.

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # The last has PTX too, for later GPUs.
endif()
enable_language(CUDA)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows this from 3.25.2 on.
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
  message(FATAL_ERROR "halfulp needs nvcc 12.8 or later, or else -DHALFULP_CUDA=OFF")
endif()
find_package(CUDAToolkit REQUIRED)

# Only these read the tables of kernels.
file(GLOB dispatch_sources CONFIGURE_DEPENDS src/ops/*/op.cc src/ops/supported.cc)
set_source_files_properties(${dispatch_sources} PROPERTIES COMPILE_DEFINITIONS HALFULP_CUDA)

add_executable(print_lgamma_tables scripts/lgamma_tables.cc)
target_link_libraries(print_lgamma_tables PRIVATE halfulp_internal)
add_custom_command(OUTPUT lgamma_tables.inc COMMAND print_lgamma_tables lgamma_tables.inc
  DEPENDS print_lgamma_tables)
add_custom_target(lgamma_tables DEPENDS lgamma_tables.inc)

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS src/*.cu)
add_library(halfulp_cuda OBJECT ${cuda_sources})
add_dependencies(halfulp_cuda lgamma_tables)
target_link_libraries(halfulp_cuda PRIVATE halfulp_internal)
target_include_directories(halfulp_cuda PRIVATE ${PROJECT_BINARY_DIR})
set_target_properties(halfulp_cuda PROPERTIES CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden)
# A call of host code from the device is only a warning to nvcc, which then drops the call.
# The tests read the PTX in the library, so for them it is not compressed.
target_compile_options(halfulp_cuda PRIVATE --fmad=false -Xcompiler=-ffp-contract=off
  --diag-error=20011,20013,20014,20015
  $<$<BOOL:${HALFULP_WERROR}>:--Werror=all-warnings>
  $<$<BOOL:${HALFULP_BUILD_TESTS}>:--no-compress>)
