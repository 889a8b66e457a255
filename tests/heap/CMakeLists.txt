# The in-kernel heap and deep copy. One kernel serves all cases: nvcc compiles it for the GPU, and on
# the CPU driver threads run it.
add_library(heap_support STATIC launch.c threads.c)
target_link_libraries(heap_support PUBLIC scenario_support)

foreach(program kernels host_side both_sides offers rows)
  tenure_add_test(${program} LIBRARIES heap_support)
endforeach()
tenure_add_runs(kernels VARIANT warps ARGUMENT warps CASES "^crowd_" DRIVERS cpu)
# A deep copy runs on one thread, so ThreadSanitizer gets only the case that has kernels too.
set(clone_cases "")
if(TENURE_SANITIZE STREQUAL "thread")
  set(clone_cases "kernels_have_linked")
endif()
tenure_add_test(clone LIBRARIES heap_support CASES ${clone_cases})
tenure_add_runs(clone VARIANT freeable ARGUMENT freeable CASES "^both_.*${clone_cases}")
if(NOT TENURE_SANITIZE STREQUAL "thread")
  tenure_add_test(clone_failures LIBRARIES heap_support)
  tenure_add_runs(clone_failures VARIANT freeable ARGUMENT freeable CASES "^both_")
endif()
if(NOT TENURE_SANITIZE)
  tenure_add_runs(kernels VARIANT jostled ARGUMENT jostled CASES "^churn_|every_last|at_once|shrinks"
                  DRIVERS cpu)
endif()
tenure_add_test(interleavings LIBRARIES heap_support DRIVERS cpu)
tenure_add_test(pending LIBRARIES heap_support DRIVERS cpu)
tenure_add_test(compilers LIBRARIES heap_support DRIVERS cpu)

cmake_path(SET cuda_root NORMALIZE "${CMAKE_CUDA_COMPILER}/../..")
target_compile_definitions(test_compilers PRIVATE CUDA_ROOT="${cuda_root}"
                           TENURE_INCLUDE="${PROJECT_SOURCE_DIR}/include")

# The examples define their CUDA programs where there is a compiler for them.
if(TARGET saxpy)
  file(GLOB_RECURSE headers "${PROJECT_SOURCE_DIR}/include/*.h")
  add_custom_command(
    OUTPUT job.fatbin
    COMMAND "${CMAKE_CUDA_COMPILER}" -fatbin -lineinfo -gencode=arch=compute_90,code=sm_90
            -gencode=arch=compute_75,code=compute_75 $<$<BOOL:${TENURE_WERROR}>:--Werror=all-warnings>
            "-I${PROJECT_SOURCE_DIR}/include" "${CMAKE_CURRENT_SOURCE_DIR}/job.cu" -o job.fatbin
    DEPENDS job.cu job.h job_run.h ${headers}
    COMMAND_EXPAND_LISTS VERBATIM)
  add_custom_target(heap_kernel DEPENDS job.fatbin)
  add_dependencies(heap_support heap_kernel)
endif()
