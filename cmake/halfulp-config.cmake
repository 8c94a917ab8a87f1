# A static library leaves its dependencies to the program that links it.
if(NOT "@BUILD_SHARED_LIBS@")
  include(CMakeFindDependencyMacro)
  find_dependency(OpenMP COMPONENTS CXX)
  if(NOT "@cuda_runtime@" STREQUAL "")
    find_dependency(CUDAToolkit)
  endif()
endif()
include(${CMAKE_CURRENT_LIST_DIR}/halfulp-targets.cmake)
