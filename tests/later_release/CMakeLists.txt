# Today's test programs, run on a library in which every public struct has gained a field.
if(TENURE_SANITIZE MATCHES "thread|fuzzer" OR TENURE_COVERAGE)
  return()
endif()
set(header "${PROJECT_SOURCE_DIR}/include/tenure/tenure.h")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
file(READ "${header}" text)
string(REGEX REPLACE "(struct tenure_[a-z_]+ {\n    size_t size;[^}]*)}" "\\1    uint64_t added[3];\n}" grown
       "${text}")
if(grown STREQUAL text)
  message(FATAL_ERROR "no struct of ${header} has grown")
endif()
file(CONFIGURE OUTPUT tenure/tenure.h CONTENT "${grown}" @ONLY)

get_target_property(sources tenure SOURCES)
add_library(later_release SHARED ${sources})
set_target_properties(later_release PROPERTIES OUTPUT_NAME tenure SUFFIX .so.0
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
target_include_directories(later_release PRIVATE "${CMAKE_CURRENT_BINARY_DIR}"
                           "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
target_compile_options(later_release PRIVATE -O0 -g0)
target_link_libraries(later_release PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(later_release PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/exports.map")
set_property(TARGET later_release PROPERTY EXPORT_COMPILE_COMMANDS OFF)
file(CREATE_LINK ../../libtenure_cpu_driver.so "${CMAKE_CURRENT_BINARY_DIR}/libtenure_cpu_driver.so" SYMBOLIC)

tenure_add_test(earlier_structs LIBRARIES scenario_support DRIVERS cpu ENVIRONMENT LD_LIBRARY_PATH=.)
