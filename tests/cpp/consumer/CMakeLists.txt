# A user's project. test.cmake builds it in both ways.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(CHECKOUT)
  add_subdirectory(${CHECKOUT} ck_tile_py EXCLUDE_FROM_ALL)
else()
  find_package(ck_tile_py 0.1 REQUIRED)
endif()
if(CMAKE_BUILD_TYPE)
  message(FATAL_ERROR "The build type was set for us")
endif()

add_library(layers STATIC layers.cpp)
ckt_declare_kernels(layers)

add_executable(consumer main.cpp)
ckt_declare_kernels(consumer KERNEL_SETS from_file.json)
target_link_libraries(consumer layers)
