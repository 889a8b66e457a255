# A user's project. tests/python/test_consumers.py copies it out of the tree, and builds it there.
cmake_minimum_required(VERSION 3.24)
project(consumer C CXX)

find_package(tenure 0.1 REQUIRED)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

add_executable(in_c round_trip.c)
target_link_libraries(in_c PRIVATE tenure::tenure)

add_executable(in_cpp unique.cpp)
target_link_libraries(in_cpp PRIVATE tenure::tenure)
