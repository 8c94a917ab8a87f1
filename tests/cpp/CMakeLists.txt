find_package(GTest REQUIRED)

# Arrays, and the calls that the tests and the fuzzer draw.
add_library(halfulp_test_support OBJECT agreement.cc arrays.cc attention_calls.cc calls.cc draw.cc
  pointwise_calls.cc product_calls.cc norm_calls.cc reduce_calls.cc resampling_calls.cc softmax_calls.cc
  update_calls.cc)
target_link_libraries(halfulp_test_support PUBLIC halfulp_internal OpenMP::OpenMP_CXX ${cuda_runtime})

file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
add_executable(halfulp_tests allocations.cc ${sources} ${objects})
target_link_libraries(halfulp_tests PRIVATE halfulp_test_support GTest::gtest_main)

# The vector functions and the probes of rows are compiled for each target, just as the kernels are.
foreach(target IN LISTS simd_targets)
  if(TARGET halfulp_${target} AND NOT target STREQUAL "avx512_vbmi2")
    add_library(halfulp_test_${target} OBJECT simd_functions.cc simd_row_probes.cc)
    foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS)
      set_property(TARGET halfulp_test_${target}
        PROPERTY ${property} $<TARGET_PROPERTY:halfulp_${target},${property}>)
    endforeach()
    target_include_directories(halfulp_test_${target} SYSTEM PRIVATE ${HWY_INCLUDE_DIR})
    target_link_libraries(halfulp_test_${target} PRIVATE halfulp_internal)
    target_link_libraries(halfulp_tests PRIVATE halfulp_test_${target})
  endif()
endforeach()

# These spend their time in the library, and their build in GoogleTest's and the standard headers.
target_compile_options(halfulp_tests PRIVATE -O0)
target_compile_options(halfulp_test_support PRIVATE -O1)
set_target_properties(halfulp_tests halfulp_test_support PROPERTIES UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE 0 UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")

include(GoogleTest)
gtest_discover_tests(halfulp_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60)

# Prints the table of what each pooling method buys, for docs/pooling.md.
add_executable(halfulp_pool_methods EXCLUDE_FROM_ALL pool_methods_table.cc ${objects})
target_link_libraries(halfulp_pool_methods PRIVATE halfulp_test_support)
add_custom_target(pool_methods_table halfulp_pool_methods USES_TERMINAL)

# Checks the pointwise functions at every float32. Its file describes its arguments.
add_executable(halfulp_every_float EXCLUDE_FROM_ALL every_float.cc ${objects})
target_link_libraries(halfulp_every_float PRIVATE halfulp_internal OpenMP::OpenMP_CXX ${cuda_runtime})

# Only clang links this. See `make fuzz`.
add_executable(halfulp_fuzzer EXCLUDE_FROM_ALL fuzzer.cc ${objects})
target_link_libraries(halfulp_fuzzer PRIVATE halfulp_test_support)
target_link_options(halfulp_fuzzer PRIVATE -fsanitize=fuzzer)
