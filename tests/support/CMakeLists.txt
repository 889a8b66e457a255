add_library(test_support STATIC cuda_calls.c gate.c harness.c process.c reader.c)
target_include_directories(test_support PUBLIC "${PROJECT_SOURCE_DIR}/tests"
                           "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(test_support PUBLIC "-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=")
add_dependencies(test_support tenure tenure_cpu_driver tenure_stand_in)

option(TENURE_COVERAGE "Count the branches that the library takes, for gcov" OFF)
if(TENURE_COVERAGE)
  # Unoptimised, so that the branches are those of the source.
  target_compile_options(tenure PRIVATE -O0 --coverage -fprofile-update=atomic)
  target_link_options(tenure PRIVATE --coverage)
  target_sources(tenure PRIVATE coverage.c)
  set_property(TARGET tenure PROPERTY INTERPROCEDURAL_OPTIMIZATION OFF)
  target_compile_definitions(test_support PUBLIC TENURE_COVERAGE)
endif()
