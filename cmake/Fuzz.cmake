# Each tests/fuzz/NAME.cc is the libFuzzer target fuzz_NAME: see docs/testing.md.
file(GLOB fuzz_sources CONFIGURE_DEPENDS tests/fuzz/*.cc)
file(GLOB fuzz_harness CONFIGURE_DEPENDS tests/fuzz/harness/*.cc)

if(NOT TENSORSAN_FUZZ)
  if(TENSORSAN_TESTS)
    # For the linter, which needs compile commands.
    add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${fuzz_sources} ${fuzz_harness})
    target_include_directories(fuzz_sources PRIVATE src tests)
  endif()
  return()
endif()

add_library(fuzz_harness OBJECT ${fuzz_harness})
target_include_directories(fuzz_harness PUBLIC tests)
target_link_libraries(fuzz_harness PUBLIC tensorsan_formats)
set_source_files_properties(tests/fuzz/harness/mutators.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

add_custom_target(fuzz_targets)
foreach(source IN LISTS fuzz_sources)
  cmake_path(GET source STEM name)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_harness)
  set_target_properties(fuzz_${name} PROPERTIES UNITY_BUILD OFF)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  add_dependencies(fuzz_targets fuzz_${name})
endforeach()

# The parsers of later rooms, and what they link to. Their whole rooms would bring in the kernels.
target_sources(
  fuzz_texts
  PRIVATE src/report/source_file.cc src/report/table.cc src/sanitize/prove/interval.cc
          src/session/generated_inputs.cc src/session/input_ranges.cc src/session/input_sizes.cc
          src/session/model_text.cc src/session/shape_trace.cc src/session/suppressions.cc)
target_sources(
  fuzz_requests
  PRIVATE src/serve/float_text.cc src/serve/http_message.cc src/serve/http_reader.cc src/serve/infer_request.cc
          src/serve/interface.cc src/serve/json_reader.cc src/serve/json_writer.cc src/serve/model_config.cc
          src/serve/tensor_data.cc src/serve/text_proto.cc)

# These take long to optimise, and an input spends little time in them.
target_compile_options(tensorsan_ops PRIVATE -O0)
target_compile_options(fuzz_texts PRIVATE -O0)
