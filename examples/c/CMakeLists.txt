# cmake -S . -B build -DCMAKE_PREFIX_PATH=where/tilecc/is/installed && cmake --build build
cmake_minimum_required(VERSION 3.20)
project(tilecc_example C)

find_package(tilecc 0.1 REQUIRED)
add_executable(with_library with_library.c)
target_link_libraries(with_library PRIVATE tilecc::tilecc)
