cmake_minimum_required(VERSION 3.20)
file(STRINGS include/tilecc.h version REGEX "^#define TILECC_VERSION")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(tilecc VERSION ${version} LANGUAGES C)

option(TILECC_PYTHON "Build the Python extension" OFF)
option(TILECC_LIBRARY "Build and install the shared library, its headers and its package files" ON)
option(TILECC_TESTS "Build the C tests" ON)
set(TILECC_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Werror=implicit-function-declaration -ffp-contract=off)
if(TILECC_SANITIZE)
  add_compile_options(-g -fsanitize=${TILECC_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${TILECC_SANITIZE})
endif()
find_package(Threads REQUIRED)

# Everything but the command, with its internal names open to the tests.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/[^/]*$")
add_library(tilecc_core STATIC ${library_sources})
target_include_directories(tilecc_core PUBLIC include src)
target_link_libraries(tilecc_core PUBLIC m Threads::Threads ${CMAKE_DL_LIBS})

# The simulator's loops over lanes must vectorise, whatever the build type.
file(GLOB_RECURSE simulator_sources src/sim/*.c)
list(FILTER simulator_sources EXCLUDE REGEX "/src/sim/read/")
if(NOT TILECC_SANITIZE)
  set_property(SOURCE ${simulator_sources} PROPERTY COMPILE_OPTIONS
               -O2 -ftree-vectorize -fno-math-errno -fno-trapping-math -ffunction-sections)
endif()

# The code of these folders runs once for a statement or not at all, so its size counts for more than its speed.
file(GLOB cold_sources src/language/*.c src/parse/*.c src/cli/*.c src/report/*.c src/report/html/*.c)
list(FILTER cold_sources EXCLUDE REGEX "/entry.c$") # whose setjmp would draw a false warning
set_property(SOURCE ${cold_sources} PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)

# Exported kernels carry the text of these two headers.
set(support_headers src/runtime/cuda_abi.h src/runtime/export_support.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${support_headers})
foreach(header ${support_headers})
  file(READ ${header} digits HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes ${digits})
  string(APPEND support_bytes "${bytes}'\\n',\n")
endforeach()
file(CONFIGURE OUTPUT generated/export_support.inc CONTENT "@support_bytes@" @ONLY)
set_property(SOURCE src/runtime/export.c PROPERTY INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)

file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.c)
if(EXISTS ${PROJECT_SOURCE_DIR}/src/cli/main.c)
  add_executable(tilecc_command ${command_sources})
  # Code that a job does not run should stay on disk, so the objects go in the order of their folders.
  target_link_libraries(tilecc_command PRIVATE $<TARGET_OBJECTS:tilecc_core> tilecc_core)
  include(CheckLinkerFlag)
  set(group_resolvers LINKER:-T,${PROJECT_SOURCE_DIR}/cmake/resolvers.ld)
  check_linker_flag(C ${group_resolvers} linker_takes_script)
  target_link_options(tilecc_command PRIVATE $<$<BOOL:${linker_takes_script}>:${group_resolvers}>)
  set_target_properties(tilecc_command PROPERTIES OUTPUT_NAME tilecc)
endif()

if(TILECC_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  file(GLOB extension_sources CONFIGURE_DEPENDS python/native/*.c)
  Python_add_library(_native MODULE ${extension_sources})
  target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030A0000)
  target_compile_options(_native PRIVATE -fno-plt) # a repeated launch is little but calls into other libraries
  target_link_libraries(_native PRIVATE tilecc_core)
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(_native PROPERTIES SUFFIX .abi3.so)
  if(NOT SKBUILD) # for development, beside the package's sources
    set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/tilecc)
  endif()
endif()

include(cmake/install.cmake)

if(TILECC_TESTS)
  enable_testing()
  file(GLOB test_sources CONFIGURE_DEPENDS tests/c/test_*.c)
  foreach(source ${test_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE tilecc_core)
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endforeach()
  target_link_options(test_out_of_memory PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=free)
endif()
