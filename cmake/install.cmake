include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# A minor release may grow a struct, which suits old source but not old binaries.
set_target_properties(halfulp PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(halfulp PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/halfulp)
install(TARGETS halfulp EXPORT halfulp-targets)
install(FILES LICENSE THIRD_PARTY_NOTICES DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/halfulp)
install(DIRECTORY include/ DESTINATION include)
install(EXPORT halfulp-targets NAMESPACE halfulp:: DESTINATION ${config_dir})
write_basic_package_version_file(halfulp-config-version.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/halfulp-config.cmake halfulp-config.cmake @ONLY)
install(FILES cmake/mpfr.cmake ${PROJECT_BINARY_DIR}/halfulp-config.cmake
  ${PROJECT_BINARY_DIR}/halfulp-config-version.cmake DESTINATION ${config_dir})
