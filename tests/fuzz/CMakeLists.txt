# The libFuzzer targets. They need clang, and a build of their own in which the library is instrumented too.
cmake_minimum_required(VERSION 3.20)
project(tilecc_fuzz LANGUAGES C)

add_compile_options(-g -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=address,undefined)
set(CMAKE_BUILD_TYPE Fuzz)
set(CMAKE_C_FLAGS_FUZZ -O1)
set(TILECC_TESTS OFF CACHE BOOL "")
add_subdirectory(../.. tilecc EXCLUDE_FROM_ALL)

foreach(format tile ptx npy)
  add_executable(fuzz_${format} fuzz_${format}.c)
  target_link_libraries(fuzz_${format} PRIVATE tilecc_core)
  target_link_options(fuzz_${format} PRIVATE -fsanitize=fuzzer)
endforeach()
target_sources(fuzz_npy PRIVATE ../../src/cli/npy.c)
