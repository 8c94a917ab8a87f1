find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOSTRIP ${sources})
target_link_libraries(_native PRIVATE halfulp halfulp_internal ${CMAKE_DL_LIBS})
target_compile_definitions(_native PRIVATE HALFULP_VERSION="${PROJECT_VERSION}")
install(TARGETS _native LIBRARY DESTINATION halfulp)
