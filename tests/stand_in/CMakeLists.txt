# Programs that call the driver, with the stand-in in between. They ask Tenure only what it has seen.
set(through TENURE_TEST_STAND_IN=1)

add_library(stand_in_support STATIC unchanged.c control_link.c)
target_link_libraries(stand_in_support PUBLIC host_support heap_support)

foreach(program serving pools ordering giving_back passing_on one_heap watching pausing splitting
        crowd)
  tenure_add_test(${program} LIBRARIES stand_in_support ENVIRONMENT ${through})
endforeach()
foreach(program serving one_heap crowd)
  tenure_add_runs(${program} VARIANT classic DRIVERS cpu
                  ENVIRONMENT ${through} TENURE_DEVICE_BACKING=classic)
endforeach()
foreach(program serving watching crowd)
  tenure_add_runs(${program} VARIANT old_driver DRIVERS cpu CASES "^([^n]|no_)"
                  ENVIRONMENT ${through} TENURE_CPU_VERSION=12000)
endforeach()
target_link_libraries(test_pausing PRIVATE kernel_files)
tenure_add_test(spilling SOURCES adder.c LIBRARIES stand_in_support kernel_files ENVIRONMENT ${through})
tenure_add_test(spill_choices SOURCES adder.c LIBRARIES stand_in_support ENVIRONMENT ${through})
tenure_add_test(spill_room SOURCES adder.c LIBRARIES stand_in_support ENVIRONMENT ${through})
tenure_add_test(spill_faults SOURCES adder.c LIBRARIES stand_in_support ENVIRONMENT ${through})
tenure_add_test(nodes DRIVERS gpu LIBRARIES stand_in_support ENVIRONMENT ${through})
tenure_add_test(unmodelled SOURCES adder.c DRIVERS cpu LIBRARIES stand_in_support ENVIRONMENT ${through})
target_include_directories(test_unmodelled PRIVATE "${PROJECT_SOURCE_DIR}/src")
tenure_add_test(odd_calls DRIVERS cpu LIBRARIES stand_in_support ENVIRONMENT ${through})
tenure_add_test(strangers DRIVERS cpu LIBRARIES stand_in_support ENVIRONMENT ${through})
target_include_directories(test_strangers PRIVATE "${PROJECT_SOURCE_DIR}/src")
tenure_add_test(taking_orders DRIVERS cpu LIBRARIES stand_in_support ENVIRONMENT ${through})
tenure_add_test(lodging SOURCES lodger.c LIBRARIES stand_in_support ENVIRONMENT ${through})
tenure_add_test(lodging_ends SOURCES lodger.c LIBRARIES stand_in_support kernel_files
                ENVIRONMENT ${through})
tenure_add_test(lodging_loans SOURCES lodger.c LIBRARIES stand_in_support kernel_files
                DRIVERS cpu ENVIRONMENT ${through})
tenure_add_runs(crowd VARIANT checked DRIVERS cpu ENVIRONMENT ${through} TENURE_CHECK=on)

# Libraries that allocate: one directly, and one through a shared runtime.
foreach(name cublas cudart cufft)
  add_library(named_${name} SHARED named_library.c)
  set_target_properties(named_${name} PROPERTIES OUTPUT_NAME ${name}_for_tests
                        LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  target_compile_definitions(named_${name} PRIVATE FUNCTION=through_${name})
endforeach()
tenure_add_test(attribution LIBRARIES stand_in_support named_cublas named_cudart named_cufft
                ENVIRONMENT ${through})

# Transports are told by their libraries' names, with the stand-in and without it.
foreach(name ucp-0123abcd mpi_for_tests)
  add_library(${name} SHARED mock_transport.c)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
endforeach()
tenure_add_test(transports LIBRARIES stand_in_support ENVIRONMENT ${through})
add_dependencies(test_transports ucp-0123abcd mpi_for_tests)
tenure_add_runs(transports VARIANT alone CASES "^[^p]")

# Without the stand-in, the CPU driver has to answer to the real one's name.
file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/simulated")
file(CREATE_LINK ../../../libtenure_cpu_driver.so "${CMAKE_CURRENT_BINARY_DIR}/simulated/libcuda.so.1"
     SYMBOLIC)
tenure_add_test(late_transports LIBRARIES stand_in_support ENVIRONMENT ${through})
add_library(uct_cuda_for_tests SHARED mock_importer.c)
set_target_properties(uct_cuda_for_tests PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(uct_cuda_for_tests PRIVATE cuda_headers)
target_link_options(uct_cuda_for_tests PRIVATE LINKER:-z,now LINKER:-z,relro)
add_dependencies(test_late_transports ucp-0123abcd uct_cuda_for_tests)
tenure_add_runs(late_transports VARIANT alone DRIVERS cpu ENVIRONMENT LD_LIBRARY_PATH=simulated)
tenure_add_runs(late_transports VARIANT alone DRIVERS gpu)

tenure_add_test(cancelling DRIVERS cpu LIBRARIES stand_in_support ENVIRONMENT ${through})
tenure_add_runs(cancelling VARIANT alone DRIVERS cpu CASES tenures)
