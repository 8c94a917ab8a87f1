find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(halfulp_tests ${sources} ${objects})
target_link_libraries(halfulp_tests PRIVATE halfulp_internal OpenMP::OpenMP_CXX GTest::gtest_main)
# These spend their time in the library, and optimising them would only slow the build.
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O0)

include(GoogleTest)
gtest_discover_tests(halfulp_tests DISCOVERY_MODE PRE_TEST)
