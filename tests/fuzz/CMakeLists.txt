# Fuzz targets. Each is a test that runs seeded inputs. With clang, and fuzzer-no-link among the
# sanitizers, each is also a program guided_NAME that libFuzzer drives.
set(core "${PROJECT_SOURCE_DIR}/src")
add_library(fuzz_support STATIC input.c)
target_link_libraries(fuzz_support PUBLIC scenario_support)

if(TENURE_SANITIZE MATCHES fuzzer-no-link)
  # libFuzzer brings main(), and saves the input of a target that calls exit() but not _exit().
  add_library(guided_harness OBJECT ../support/harness.c)
  target_compile_definitions(guided_harness PRIVATE main=harness_main _exit=exit)
  target_link_libraries(guided_harness PRIVATE test_support)
  # clang links a sanitizer's runtime into programs only.
  target_link_options(tenure PRIVATE LINKER:-z,undefs)
  target_link_options(tenure_cpu_driver PRIVATE LINKER:-z,undefs)
endif()

# tenure_add_fuzzer(NAME [SOURCES file...] [LIBRARIES target...])
function(tenure_add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  tenure_add_test(fuzz_${name} SOURCES ${arg_SOURCES} LIBRARIES fuzz_support ${arg_LIBRARIES}
                  DRIVERS cpu)
  if(TARGET guided_harness)
    add_executable(guided_${name} fuzz_${name}.c ${arg_SOURCES})
    target_link_libraries(guided_${name} PRIVATE guided_harness fuzz_support ${arg_LIBRARIES})
    target_link_options(guided_${name} PRIVATE -fsanitize=fuzzer)
  endif()
endfunction()

add_library(fuzz_subjects STATIC subjects.c ${core}/share/token.c ${core}/share/wire.c)
target_link_libraries(fuzz_subjects PUBLIC fuzz_support unit_core)

tenure_add_fuzzer(token LIBRARIES fuzz_subjects)
tenure_add_fuzzer(questions LIBRARIES fuzz_subjects)
tenure_add_fuzzer(options SOURCES variables.c LIBRARIES unit_core)
tenure_add_fuzzer(calls SOURCES shadow.c block_calls.c control_calls.c structure_calls.c)
tenure_add_runs(fuzz_calls VARIANT classic_on_old_driver DRIVERS cpu
                ENVIRONMENT TENURE_DEVICE_BACKING=classic TENURE_CPU_VERSION=12000)
tenure_add_runs(fuzz_calls VARIANT checked ARGUMENT 1 DRIVERS cpu ENVIRONMENT TENURE_CHECK=on)
