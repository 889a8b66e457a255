# The stand-in answers to the name libcuda.so.1, and needs a library named libtenure_driver.so. Both
# are links in a folder that is made at run time, so it is linked against an empty one.
file(CONFIGURE OUTPUT empty.c CONTENT "typedef int nothing;\n")
add_library(tenure_driver SHARED "${CMAKE_CURRENT_BINARY_DIR}/empty.c")
set_target_properties(tenure_driver PROPERTIES EXPORT_COMPILE_COMMANDS OFF
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_library(tenure_stand_in SHARED entries.c gated.c core.c
            "${PROJECT_SOURCE_DIR}/src/base/symbols.c")
target_include_directories(tenure_stand_in PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(tenure_stand_in PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS}
                      -Wl,--push-state,--no-as-needed tenure_driver -Wl,--pop-state)
set_target_properties(tenure_stand_in PROPERTIES C_VISIBILITY_PRESET hidden NO_SONAME ON
                      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
target_link_options(tenure_stand_in PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-Bsymbolic
                    LINKER:-z,nodelete LINKER:--disable-new-dtags)
