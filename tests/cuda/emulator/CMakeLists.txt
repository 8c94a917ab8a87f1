# A second copy of the Python extension, for the tests alone, whose .cu files are compiled as C++
# against the stand-in in this folder. It is never installed.

set(sanitizers -fsanitize=address,alignment,bounds-strict,shift,signed-integer-overflow
  -fno-sanitize-recover=all)

# Source properties hold for this folder only, so the library still gives these files to nvcc.
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
set_source_files_properties(launch_model.cc PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
add_library(halfulp_emulated MODULE ${cuda_sources} launch_model.cc runtime.cc
  ${cpu_objects} $<TARGET_OBJECTS:_native>)
add_dependencies(halfulp_emulated lgamma_tables)
target_include_directories(halfulp_emulated PRIVATE . ${PROJECT_BINARY_DIR})
target_compile_options(halfulp_emulated PRIVATE
  -Og -fdata-sections -fno-strict-aliasing -Wno-unknown-pragmas ${sanitizers})
target_link_options(halfulp_emulated PRIVATE ${sanitizers} -Wl,--gc-sections
  -T ${CMAKE_CURRENT_SOURCE_DIR}/shared_memory.ld)
get_target_property(libraries _native LINK_LIBRARIES)
list(REMOVE_ITEM libraries halfulp)
target_link_libraries(halfulp_emulated PRIVATE ${libraries} OpenMP::OpenMP_CXX)
set_target_properties(halfulp_emulated PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
