# Compiles simd_sources once for each SIMD target, and adds the results to `objects`.

# Our name and Highway's for each target in src/cpu/target.h. Pragmas enable their instructions,
# never flags, which would also reach inline functions that other files share.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(simd_targets avx512_vbmi2 avx512 avx2 sse4)
  set(highway_targets HWY_AVX3_DL HWY_AVX3 HWY_AVX2 HWY_SSE4)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(simd_targets neon)
  set(highway_targets HWY_NEON)
endif()

set(wanted ${HALFULP_CPU_TARGETS})
list(TRANSFORM wanted REPLACE "^all$" "${simd_targets}")
set(unknown ${wanted})
list(REMOVE_ITEM unknown ${simd_targets} scalar)
if(unknown)
  message(FATAL_ERROR "HALFULP_CPU_TARGETS must be all, or some of ${simd_targets};scalar, "
    "got ${HALFULP_CPU_TARGETS}")
endif()
if("avx512_vbmi2" IN_LIST wanted)
  list(APPEND wanted avx512)  # It has kernels of its own only for masked_select.
endif()

# Parsing these headers takes longer than compiling most of the sources.
function(halfulp_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <cmath> <functional> <numeric>
    <memory> <mutex> <optional> <span> <sstream> <variant> <vector> ${ARGN})
endfunction()
halfulp_precompile(halfulp_common)

add_custom_target(halfulp_simd)
set(omitted 0)
foreach(target highway_target IN ZIP_LISTS simd_targets highway_targets)
  if(NOT target IN_LIST wanted)
    list(FIND simd_targets ${target} bit)
    math(EXPR omitted "${omitted} | 1 << ${bit}")
    continue()
  endif()
  set(target_sources ${simd_sources})
  if(target STREQUAL "avx512_vbmi2")
    list(FILTER target_sources INCLUDE REGEX "src/ops/masked_select/")
  endif()
  add_library(halfulp_${target} OBJECT ${target_sources})
  target_link_libraries(halfulp_${target} PRIVATE halfulp_internal)
  target_include_directories(halfulp_${target} SYSTEM PRIVATE ${HWY_INCLUDE_DIR})
  # Highway's assertions would need its library, which halfulp does not link.
  target_compile_definitions(halfulp_${target} PRIVATE
    HALFULP_TARGET=${target} HWY_BASELINE_TARGETS=${highway_target} HWY_COMPILE_ONLY_STATIC
    HWY_DISABLE_PCLMUL_AES HWY_IS_DEBUG_BUILD=0)
  # The sums round upward, so the compiler must not move a negation across a rounding.
  # The compiler's own vectoriser would only move the address arithmetic into vector registers.
  target_compile_options(halfulp_${target} PRIVATE -frounding-math -fno-tree-vectorize)
  if(target STREQUAL "neon")
    # Every AArch64 core has NEON. Highway's pragma would only add AES, and stop its functions
    # being inlined into the standard library's. The second name turns it off in Highway 1.0.3.
    target_compile_definitions(halfulp_${target} PRIVATE HWY_DISABLE_ATTR TOOLCHAIN_MISS_SYS_AUXV_H)
  elseif(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # Without this, GCC rebuilds vector constants from general registers in every round of a loop.
    target_compile_options(halfulp_${target} PRIVATE -mtune-ctrl=^inter_unit_moves_to_vec)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # The rest of -O3 would only lengthen the build.
    target_compile_options(halfulp_${target} PRIVATE "$<$<CONFIG:Release>:-O2;-fpeel-loops>")
  endif()
  list(LENGTH target_sources count)
  if(count GREATER 1)
    halfulp_precompile(halfulp_${target} <hwy/highway.h>)
    if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
      # Highway's pragmas silence these in GCC's own intrinsics, but a precompiled header loses them.
      target_compile_options(halfulp_${target} PRIVATE -Wno-maybe-uninitialized -Wno-uninitialized)
    endif()
  endif()
  add_dependencies(halfulp_simd halfulp_${target})
  list(APPEND objects $<TARGET_OBJECTS:halfulp_${target}>)
endforeach()
if(omitted)
  target_compile_definitions(halfulp_internal INTERFACE HALFULP_OMITTED_TARGETS=${omitted})
endif()
