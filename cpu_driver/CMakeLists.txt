add_library(tenure_cpu_driver SHARED
  account.c advice.c array.c capture.c card.c context.c device.c entry.c errors.c event.c graph.c
  graph_memory.c handles.c host.c ipc.c kernel.c lookup.c memory.c node.c ordered.c pages.c
  peers.c per_thread.c pitched.c pointer.c pool.c queue.c region.c settings.c store.c stream.c
  transfer.c work.c)
# Users of the target see only control.h, as <cpu_driver/control.h>.
target_include_directories(tenure_cpu_driver INTERFACE "${PROJECT_SOURCE_DIR}")
target_link_libraries(tenure_cpu_driver PRIVATE cuda_headers Threads::Threads)
# Workers and thread destructors outlive any dlclose(), so the code must stay mapped. As in the real
# driver, calls and addresses within the library bind to its own symbols, whatever is preloaded.
target_link_options(tenure_cpu_driver PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" "LINKER:-z,nodelete"
  "LINKER:-Bsymbolic")
set_property(TARGET tenure_cpu_driver PROPERTY LINK_DEPENDS
             "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

# An empty libcuda.so.1 that depends on the CPU driver, so that look-ups in it fall through to that.
if(TENURE_TESTS AND NOT SKBUILD)
  file(CONFIGURE OUTPUT alias.c CONTENT "typedef int nothing;\n")
  add_library(cpu_driver_alias SHARED "${CMAKE_CURRENT_BINARY_DIR}/alias.c")
  target_link_libraries(cpu_driver_alias PRIVATE -Wl,--no-as-needed tenure_cpu_driver)
  set_target_properties(cpu_driver_alias PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                        LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
endif()
