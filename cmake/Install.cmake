# What `cmake --install` gives: the library, its headers, and the files by which CMake and
# pkg-config find them. The installed tree can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS tenure EXPORT tenure INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
# The core looks for the CPU driver in its own folder.
install(TARGETS tenure_cpu_driver)
install(DIRECTORY include/ TYPE INCLUDE)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/tenure")
install(EXPORT tenure NAMESPACE tenure:: FILE tenure-config.cmake DESTINATION "${package_folder}")
write_basic_package_version_file(tenure-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/tenure-config-version.cmake" DESTINATION "${package_folder}")

file(RELATIVE_PATH headers_from_library "${CMAKE_INSTALL_FULL_LIBDIR}"
     "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/tenure.pc.in tenure.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/tenure.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
