find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc kernels/*.cc phi/*.cc)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOSTRIP ${sources})
target_include_directories(_native PRIVATE .)
target_link_libraries(_native PRIVATE halfulp halfulp_internal ${CMAKE_DL_LIBS})
target_compile_definitions(_native PRIVATE HALFULP_VERSION="${PROJECT_VERSION}")
target_link_options(_native PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
set_target_properties(_native PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
install(TARGETS _native LIBRARY DESTINATION halfulp)

# The wheel carries MPFR and GMP. The old kind of search path also serves MPFR's own need of GMP.
find_library(GMP_LIBRARY NAMES libgmp.so libgmp.so.10 REQUIRED)
file(REAL_PATH ${MPFR_LIBRARY} mpfr_file)
file(REAL_PATH ${GMP_LIBRARY} gmp_file)
install(FILES ${mpfr_file} DESTINATION halfulp/lib RENAME libmpfr.so.6)
install(FILES ${gmp_file} DESTINATION halfulp/lib RENAME libgmp.so.10)
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/lib)
target_link_options(_native PRIVATE LINKER:--disable-new-dtags)

set(CMAKE_INSTALL_MESSAGE NEVER)
# These are compiled at first use, against whichever PyTorch or Paddle is installed then.
install(DIRECTORY torch paddle ${PROJECT_SOURCE_DIR}/include/halfulp DESTINATION halfulp/bridges)
install(FILES call.h declaration.h gil.h DESTINATION halfulp/bridges)
