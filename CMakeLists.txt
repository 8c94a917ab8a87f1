cmake_minimum_required(VERSION 3.25)
project(halfulp VERSION 0.1.0 LANGUAGES CXX)

option(HALFULP_BUILD_TESTS "Build the C++ tests" OFF)
option(HALFULP_WERROR "Treat warnings as errors" OFF)
set(HALFULP_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO if there is an nvcc")
set(HALFULP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(OpenMP REQUIRED COMPONENTS CXX)
# Only the headers are used, so nothing that is built needs Highway to run.
find_path(HWY_INCLUDE_DIR hwy/highway.h)
if(NOT HWY_INCLUDE_DIR)
  message(FATAL_ERROR "halfulp needs Highway 1.0.3 or later. On Debian: apt install libhwy-dev")
endif()

# What all of halfulp's own code is compiled with, tests and bindings too.
add_library(halfulp_internal INTERFACE)
target_include_directories(halfulp_internal INTERFACE include src)
target_compile_options(halfulp_internal INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off;$<$<BOOL:${HALFULP_WERROR}>:-Werror>>")
if(HALFULP_SANITIZE)
  add_compile_options(-fsanitize=${HALFULP_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${HALFULP_SANITIZE})
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS src/simd*.cc)
list(REMOVE_ITEM sources ${simd_sources})

add_library(halfulp_common OBJECT ${sources})
target_link_libraries(halfulp_common PRIVATE halfulp_internal OpenMP::OpenMP_CXX)
set(objects $<TARGET_OBJECTS:halfulp_common>)

# Our name and Highway's for each target in src/cpu/target.h. Pragmas enable their instructions,
# never flags, which would also reach inline functions that other files share.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(simd_targets avx512_vbmi2 avx512 avx2 sse4)
  set(highway_targets HWY_AVX3_DL HWY_AVX3 HWY_AVX2 HWY_SSE4)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(simd_targets neon)
  set(highway_targets HWY_NEON)
endif()
foreach(target highway_target IN ZIP_LISTS simd_targets highway_targets)
  set(target_sources ${simd_sources})
  if(target STREQUAL "avx512_vbmi2")
    list(FILTER target_sources INCLUDE REGEX "src/ops/masked_select/")
  endif()
  add_library(halfulp_${target} OBJECT ${target_sources})
  target_link_libraries(halfulp_${target} PRIVATE halfulp_internal)
  target_include_directories(halfulp_${target} SYSTEM PRIVATE ${HWY_INCLUDE_DIR})
  target_compile_definitions(halfulp_${target} PRIVATE
    HALFULP_TARGET=${target} HWY_BASELINE_TARGETS=${highway_target} HWY_COMPILE_ONLY_STATIC
    HWY_DISABLE_PCLMUL_AES)
  # The sums round upward, so the compiler must not move a negation across a rounding.
  # Its own vectoriser would only move the address arithmetic into vector registers.
  target_compile_options(halfulp_${target} PRIVATE -frounding-math -fno-tree-vectorize)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT target STREQUAL "neon")
    # Or GCC rebuilds vector constants from general registers in every round of a loop.
    target_compile_options(halfulp_${target} PRIVATE -mtune-ctrl=^inter_unit_moves_to_vec)
    # The rest of -O3 would only lengthen the build.
    target_compile_options(halfulp_${target} PRIVATE "$<$<CONFIG:Release>:-O2;-fpeel-loops>")
  endif()
  list(APPEND objects $<TARGET_OBJECTS:halfulp_${target}>)
endforeach()

set(with_cuda ${HALFULP_CUDA})
if(HALFULP_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  set(with_cuda ${CMAKE_CUDA_COMPILER})
endif()
if(with_cuda)
  include(cmake/cuda.cmake)
  set(cpu_objects ${objects})
  list(APPEND objects $<TARGET_OBJECTS:halfulp_cuda>)
  # The static runtime looks for the driver only when it is first called.
  set(cuda_runtime CUDA::cudart_static)
endif()

add_library(halfulp ${objects})
add_library(halfulp::halfulp ALIAS halfulp)
target_include_directories(halfulp PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(halfulp PUBLIC cxx_std_20)
target_link_libraries(halfulp PRIVATE OpenMP::OpenMP_CXX ${cuda_runtime})

if(SKBUILD)
  add_subdirectory(python/bindings)
else()
  include(cmake/install.cmake)
endif()

if(HALFULP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  target_link_libraries(halfulp_tests PRIVATE ${cuda_runtime})
  if(with_cuda AND SKBUILD)
    add_subdirectory(tests/cuda/emulator)
  endif()
endif()
