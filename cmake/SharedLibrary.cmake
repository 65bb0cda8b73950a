# libtensorsan.so, which is the room capi and what that uses, with its CMake package and its pkg-config file.
include(CMakePackageConfigHelpers)

target_include_directories(tensorsan_capi PUBLIC include)
set_source_files_properties(src/capi/border.cc PROPERTIES COMPILE_DEFINITIONS
                            TENSORSAN_VERSION="${PROJECT_VERSION}")

add_library(tensorsan_shared SHARED $<TARGET_OBJECTS:tensorsan_capi>)
add_library(tensorsan::tensorsan ALIAS tensorsan_shared)
add_dependencies(tensorsan_shared tensorsan_capi)
target_link_libraries(tensorsan_shared PRIVATE tensorsan_session)
target_include_directories(tensorsan_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

# Hidden visibility alone would still export the standard library's templates. A background thread may be on its
# way out when the host calls dlclose, so the code stays mapped.
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_options(tensorsan_shared PRIVATE LINKER:--version-script=${exports},--as-needed,-z,nodelete)
if(NOT TENSORSAN_SANITIZERS)
  target_link_options(tensorsan_shared PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(
  tensorsan_shared
  PROPERTIES OUTPUT_NAME tensorsan
             EXPORT_NAME tensorsan
             VERSION ${PROJECT_VERSION}
             SOVERSION 0
             LINKER_LANGUAGE CXX
             LINK_DEPENDS ${exports}
             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tensorsan)
install(TARGETS tensorsan_shared EXPORT tensorsan LIBRARY COMPONENT library
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/tensorsan TYPE INCLUDE COMPONENT library)
install(EXPORT tensorsan FILE tensorsanConfig.cmake NAMESPACE tensorsan:: DESTINATION ${package_folder}
        COMPONENT library)
write_basic_package_version_file(tensorsanConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tensorsanConfigVersion.cmake DESTINATION ${package_folder} COMPONENT library)

# The file finds the prefix from its own place, so `cmake --install --prefix` works and the tree may move.
file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pkgconfig_to_prefix ${pkgconfig_to_prefix})
cmake_path(APPEND pkgconfig_libdir "\${prefix}" ${CMAKE_INSTALL_LIBDIR})
cmake_path(APPEND pkgconfig_includedir "\${prefix}" ${CMAKE_INSTALL_INCLUDEDIR})
configure_file(cmake/tensorsan.pc.in tensorsan.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tensorsan.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT library)

if(TENSORSAN_TESTS)
  # For the linter, which needs a compile command. scripts/test-library.sh builds it as a user would.
  add_executable(serve_example EXCLUDE_FROM_ALL examples/cpp/serve.cc)
  target_link_libraries(serve_example PRIVATE tensorsan::tensorsan Threads::Threads)
endif()
