cmake_minimum_required(VERSION 3.25)
project(halfulp VERSION 0.1.0 LANGUAGES CXX)

option(HALFULP_BUILD_TESTS "Build the C++ tests" OFF)
option(HALFULP_BUILD_EMULATOR "Build the CUDA emulator, for the tests in tests/cuda" OFF)
option(HALFULP_WERROR "Treat warnings as errors" OFF)
set(HALFULP_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO if there is a GPU")
set(HALFULP_CPU_TARGETS all CACHE STRING "SIMD targets to build: all, or some, as avx2;sse4")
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
include(cmake/mpfr.cmake)

# What all of halfulp's own code is compiled with, tests and bindings too.
add_library(halfulp_internal INTERFACE)
target_include_directories(halfulp_internal INTERFACE include src)
target_link_libraries(halfulp_internal INTERFACE halfulp::mpfr)
target_compile_options(halfulp_internal INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off;$<$<BOOL:${HALFULP_WERROR}>:-Werror>>")
if(HALFULP_SANITIZE)
  add_compile_options(-fsanitize=${HALFULP_SANITIZE} -fno-sanitize-recover=all)
  # Forced inlining would have each check compiled at each of its uses, which takes many minutes.
  add_compile_definitions(always_inline=unused _GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${HALFULP_SANITIZE})
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS src/simd*.cc)
list(REMOVE_ITEM sources ${simd_sources})

add_library(halfulp_common OBJECT ${sources})
target_link_libraries(halfulp_common PRIVATE halfulp_internal OpenMP::OpenMP_CXX)
set(objects $<TARGET_OBJECTS:halfulp_common>)

include(cmake/simd.cmake)

set(with_cuda ${HALFULP_CUDA})
if(HALFULP_CUDA STREQUAL "AUTO")
  set(with_cuda OFF)
  execute_process(COMMAND nvidia-smi --list-gpus OUTPUT_VARIABLE gpus ERROR_QUIET)
  if(gpus MATCHES "^GPU ")
    include(CheckLanguage)
    check_language(CUDA)
    set(with_cuda ${CMAKE_CUDA_COMPILER})
  endif()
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
target_link_libraries(halfulp PRIVATE halfulp::mpfr OpenMP::OpenMP_CXX ${cuda_runtime})

if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  add_subdirectory(python/bindings)
else()
  include(cmake/install.cmake)
endif()

if(HALFULP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  target_link_libraries(halfulp_tests PRIVATE ${cuda_runtime})
endif()

if(HALFULP_BUILD_EMULATOR AND with_cuda AND SKBUILD)
  add_subdirectory(tests/cuda/emulator)
endif()
