# The kernels and their tests alone, for scripts/test-neon.sh. They need only headers, so nothing has to be
# installed for the other architecture.
cmake_minimum_required(VERSION 3.25)
project(tensorsan_neon LANGUAGES C CXX)

set(GOOGLETEST_SOURCE /usr/src/googletest CACHE PATH "The source of GoogleTest")
set(root ${PROJECT_SOURCE_DIR}/../..)
include(${root}/cmake/Toolchain.cmake)
add_subdirectory(${GOOGLETEST_SOURCE} googletest EXCLUDE_FROM_ALL SYSTEM)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/src/base/*.cc ${root}/src/kernels/*.cc
     ${root}/tests/kernels/*.cc)
add_executable(kernels_test ${sources})
target_include_directories(kernels_test PRIVATE ${root}/src ${root}/tests)
target_link_libraries(kernels_test PRIVATE GTest::gmock GTest::gtest_main)
