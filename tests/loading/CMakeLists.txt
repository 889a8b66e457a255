# Tenure's first call, made from a library's constructor. Neither library links to Tenure.
foreach(library early plugin)
  add_library(${library} SHARED ${library}.c)
  target_include_directories(${library} PRIVATE "${PROJECT_SOURCE_DIR}/include")
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
endforeach()

# The loader runs the constructors of unrelated libraries from the last on the link line to the first.
tenure_add_test(before_tenure LIBRARIES tenure -Wl,--no-as-needed early)
tenure_add_test(during_dlopen LIBRARIES tenure)
add_dependencies(test_during_dlopen plugin)
tenure_add_runs(before_tenure VARIANT trim ARGUMENT trim DRIVERS cpu)
# NVTX loads a profiler's library at its first call. Any library will do, even one that it then rejects.
tenure_add_runs(during_dlopen VARIANT profiled DRIVERS cpu ARGUMENT started
                ENVIRONMENT NVTX_INJECTION64_PATH=libm.so.6)
tenure_add_runs(during_dlopen VARIANT traced DRIVERS cpu ARGUMENT started ENVIRONMENT TENURE_CHECK=on)
