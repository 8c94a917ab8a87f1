include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/halfulp)
set_target_properties(halfulp PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
install(TARGETS halfulp EXPORT halfulp-targets)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT halfulp-targets NAMESPACE halfulp:: DESTINATION ${config_dir})
write_basic_package_version_file(halfulp-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/halfulp-config.cmake ${PROJECT_BINARY_DIR}/halfulp-config-version.cmake
  DESTINATION ${config_dir})
