# C tests. Each TEST(name) in a program is one CTest test for each driver, named
# DRIVER.PROGRAM.CASE[.VARIANT] and labelled cpu or gpu.

# tenure_add_test(PROGRAM [SOURCES file...] [LIBRARIES target...]
#                 [DRIVERS cpu|gpu...] [ENVIRONMENT NAME=value...] [CASES regex])
# Builds PROGRAM.c with the harness as the target test_PROGRAM, and registers its cases.
function(tenure_add_test program)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;DRIVERS;ENVIRONMENT;CASES")
  tenure_add_program(${program} SOURCES ${arg_SOURCES} LIBRARIES ${arg_LIBRARIES})
  tenure_add_runs(${program} DRIVERS ${arg_DRIVERS} ENVIRONMENT ${arg_ENVIRONMENT}
                  CASES ${arg_CASES})
endfunction()

# The first half of that, for a program whose cases need an argument.
function(tenure_add_program program)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(test_${program} ${program}.c ${arg_SOURCES})
  target_link_libraries(test_${program} PRIVATE test_support ${arg_LIBRARIES})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${program}.c)
endfunction()

# tenure_add_runs(PROGRAM [VARIANT name] [DRIVERS cpu|gpu...] [ENVIRONMENT NAME=value...]
#                 [CASES regex] [ARGUMENT text] [WITHOUT_FENCES])
# Registers a program's cases again. WITHOUT_FENCES makes the CPU driver ignore fences, and the test
# then passes only by finding corrupted data, or the race itself under ThreadSanitizer.
function(tenure_add_runs program)
  cmake_parse_arguments(PARSE_ARGV 1 arg "WITHOUT_FENCES" "VARIANT;ARGUMENT"
                        "DRIVERS;ENVIRONMENT;CASES")
  if(arg_WITHOUT_FENCES)
    set(arg_DRIVERS cpu)
    list(APPEND arg_ENVIRONMENT TENURE_TEST_IGNORE_FENCES=1)
  elseif(NOT arg_DRIVERS)
    set(arg_DRIVERS cpu gpu)
  endif()
  file(STRINGS ${program}.c cases REGEX "^TEST\\(")
  list(TRANSFORM cases REPLACE "^TEST\\(([A-Za-z0-9_]+)\\).*" "\\1")
  if(arg_CASES)
    list(FILTER cases INCLUDE REGEX "${arg_CASES}")
  endif()
  if(NOT cases)
    message(WARNING "${program}.c has no case to run")
  endif()
  foreach(driver IN LISTS arg_DRIVERS)
    string(REPLACE gpu cuda setting ${driver})
    set(environment TENURE_DRIVER=${setting} ${arg_ENVIRONMENT})
    foreach(case IN LISTS cases)
      string(JOIN . name ${driver} ${program} ${case} ${arg_VARIANT})
      # A relative command keeps working in a copy of the build folder.
      add_test(NAME ${name} COMMAND ./test_${program} ${case} ${arg_ARGUMENT})
      set_tests_properties(${name} PROPERTIES LABELS ${driver} ENVIRONMENT "${environment}"
                           SKIP_RETURN_CODE 77 TIMEOUT 120)
      if(arg_WITHOUT_FENCES)
        set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION
                             "data corrupted;ThreadSanitizer: data race")
      endif()
    endforeach()
  endforeach()
endfunction()

add_subdirectory(support)
add_subdirectory(conformance)
add_subdirectory(unit)
add_subdirectory(api)
add_subdirectory(scenarios)
add_subdirectory(host)
add_subdirectory(loading)
add_subdirectory(tenants)
add_subdirectory(guards)
add_subdirectory(stand_in)
add_subdirectory(transfer)
add_subdirectory(heap)
add_subdirectory(trace)
add_subdirectory(soak)
add_subdirectory(faults)
add_subdirectory(fuzz)
add_subdirectory(later_release)
