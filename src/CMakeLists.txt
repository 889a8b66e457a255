# The layers, from the bottom up. Each includes only those before it.
set(layers base placement driver order backing ledger trace outside pool reuse growth serve
           residency spill observe share transfer heap clone control intercept api)
list(TRANSFORM layers APPEND "/*.c" OUTPUT_VARIABLE patterns)
file(GLOB sources CONFIGURE_DEPENDS ${patterns})

add_library(tenure SHARED ${sources})
add_library(tenure::tenure ALIAS tenure)
# Every release runs the programs of those before it, so the name libtenure.so.0 stays. A wheel holds
# no links, and has the file under that name alone.
set_target_properties(tenure PROPERTIES SOVERSION 0)
if(NOT SKBUILD)
  set_target_properties(tenure PROPERTIES VERSION ${PROJECT_VERSION})
endif()
target_include_directories(tenure PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" PRIVATE .)
target_link_libraries(tenure PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(tenure PRIVATE -fno-semantic-interposition)
# The library stays loaded, because the driver may call back into it when a graph goes.
target_link_options(tenure PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
                    LINKER:-z,nodelete LINKER:--no-undefined)
set_property(TARGET tenure APPEND PROPERTY LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

# The fast paths cross several small files, and are inlined at link time.
include(CheckIPOSupported)
check_ipo_supported(RESULT can_inline_at_link LANGUAGES C)
if(can_inline_at_link AND NOT TENURE_SANITIZE)
  set_property(TARGET tenure PROPERTY INTERPROCEDURAL_OPTIMIZATION ON)
endif()

# Under --gc-sections, lld would drop the steps of base/load.h.
include(CheckLinkerFlag)
check_linker_flag(C "LINKER:--fatal-warnings,-z,nostart-stop-gc" linker_can_keep_steps)
if(linker_can_keep_steps)
  target_link_options(tenure PRIVATE LINKER:-z,nostart-stop-gc)
endif()
