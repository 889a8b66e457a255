# The wheel's compiled part: tenure/_core, and tenure/lib and tenure/include for users' own C code.
cmake_minimum_required(VERSION 3.26) # for the stable ABI
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)

file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
python_add_library(_core MODULE USE_SABI 3.11 WITH_SOABI ${sources})
target_link_libraries(_core PRIVATE tenure ${CMAKE_DL_LIBS})
set_target_properties(_core PROPERTIES C_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN/lib")

install(TARGETS _core LIBRARY DESTINATION tenure COMPONENT wheel)
# Python reads it at start-up. Its name sorts after that of an editable install's own .pth file.
install(FILES tenure.pth DESTINATION . COMPONENT wheel)
# The core looks for the CPU driver in its own folder, and the stand-in for the core.
install(TARGETS tenure tenure_cpu_driver tenure_stand_in LIBRARY DESTINATION tenure/lib
        COMPONENT wheel NAMELINK_SKIP)
# auditwheel refuses a wheel that needs a library which it cannot find. So it is shown the empty one
# that the stand-in was linked against. At run time $ORIGIN is the folder of links, which has the
# driver under that name, and no stubs.
install(TARGETS tenure_driver LIBRARY DESTINATION tenure/lib/stubs COMPONENT wheel)
set_property(TARGET tenure_stand_in APPEND PROPERTY INSTALL_RPATH "$ORIGIN/stubs")
install(DIRECTORY "${PROJECT_SOURCE_DIR}/include" DESTINATION tenure COMPONENT wheel)
