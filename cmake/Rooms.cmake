# Makes the library tensorsan_<name> from src/<name>, and <name>_test from tests/<name>. The tests link that
# library, or else the target TESTED_AS.
function(tensorsan_room name)
  cmake_parse_arguments(PARSE_ARGV 1 room "" "TESTED_AS" "USES;LIBRARIES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cc src/${name}/*.h)
  add_library(tensorsan_${name} STATIC ${sources})
  target_include_directories(tensorsan_${name} PUBLIC src)
  target_link_libraries(tensorsan_${name} PRIVATE ${room_LIBRARIES})

  set(visible ${name})
  foreach(used IN LISTS room_USES)
    target_link_libraries(tensorsan_${name} PUBLIC tensorsan_${used})
    get_target_property(inherited tensorsan_${used} VISIBLE_ROOMS)
    list(APPEND visible ${inherited})
  endforeach()
  list(REMOVE_DUPLICATES visible)
  set_target_properties(tensorsan_${name} PROPERTIES VISIBLE_ROOMS "${visible}")
  list(JOIN visible "," visible)
  set_property(GLOBAL APPEND PROPERTY TENSORSAN_ROOMS "${name}=${visible}")

  file(GLOB tests CONFIGURE_DEPENDS tests/${name}/*.cc)
  if(TENSORSAN_TESTS AND tests)
    if(NOT room_TESTED_AS)
      set(room_TESTED_AS tensorsan_${name})
    endif()
    add_executable(${name}_test ${tests})
    target_include_directories(${name}_test PRIVATE tests)
    target_link_libraries(${name}_test PRIVATE ${room_TESTED_AS} GTest::gmock GTest::gtest_main)
    add_test(NAME ${name} COMMAND ${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests/${name})
  endif()
endfunction()

# Fails the build when a room includes one that it does not use.
function(tensorsan_check_rooms)
  get_property(rooms GLOBAL PROPERTY TENSORSAN_ROOMS)
  list(JOIN rooms ":" rooms)
  add_custom_target(check_rooms ALL COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}/src -DROOMS=${rooms}
                                            -P ${PROJECT_SOURCE_DIR}/cmake/CheckRooms.cmake VERBATIM)
endfunction()
