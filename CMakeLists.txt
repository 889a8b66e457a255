cmake_minimum_required(VERSION 3.24)

file(STRINGS include/tenure/tenure.h version_line REGEX "^#define TENURE_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(tenure VERSION ${version} LANGUAGES C)

option(TENURE_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(TENURE_WERROR "Treat warnings as errors" OFF)
set(TENURE_SANITIZE "" CACHE STRING "Sanitizers, as given to -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
# A build folder keeps working when it is copied to another machine.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${TENURE_WERROR}>:-Werror>)
if(TENURE_SANITIZE)
  add_compile_options(-fsanitize=${TENURE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TENURE_SANITIZE})
endif()

find_package(Threads REQUIRED)
include(cmake/CudaHeaders.cmake)

add_subdirectory(src)
add_subdirectory(cpu_driver)
if(SKBUILD)
  add_subdirectory(python)
  return()
endif()
include(cmake/Install.cmake)
if(TENURE_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
