# Defines halfulp::mpfr. MPFR and GMP are under the LGPL, so they are linked dynamically.
find_path(MPFR_INCLUDE_DIR mpfr.h)
find_library(MPFR_LIBRARY NAMES libmpfr.so libmpfr.so.6)
if(NOT MPFR_INCLUDE_DIR OR NOT MPFR_LIBRARY)
  message(FATAL_ERROR "halfulp needs MPFR 4 or later. On Debian: apt install libmpfr-dev")
endif()
if(NOT TARGET halfulp::mpfr)
  add_library(halfulp::mpfr SHARED IMPORTED GLOBAL)
  set_target_properties(halfulp::mpfr PROPERTIES
    IMPORTED_LOCATION ${MPFR_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${MPFR_INCLUDE_DIR})
endif()
