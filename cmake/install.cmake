# What a wheel holds beside the Python sources, and what `cmake --install` installs.
if(SKBUILD)
  install(TARGETS _native DESTINATION tilecc)
  if(TARGET tilecc_command)
    install(TARGETS tilecc_command DESTINATION ${SKBUILD_SCRIPTS_DIR})
  endif()
endif()
if(NOT TILECC_LIBRARY)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Only what the public headers declare is visible in it.
add_library(tilecc SHARED $<TARGET_OBJECTS:tilecc_core>)
target_link_libraries(tilecc PRIVATE tilecc_core)
target_link_options(tilecc PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/public_names.map)
target_include_directories(tilecc INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(tilecc PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINKER_LANGUAGE C)
add_library(tilecc::tilecc ALIAS tilecc)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tilecc)
install(TARGETS tilecc EXPORT tilecc)
install(EXPORT tilecc FILE tileccConfig.cmake NAMESPACE tilecc:: DESTINATION ${package_folder})
write_basic_package_version_file(tileccConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tileccConfigVersion.cmake DESTINATION ${package_folder})
install(DIRECTORY include/ TYPE INCLUDE)
if(TARGET tilecc_command)
  install(TARGETS tilecc_command)
endif()

# The pkg-config file finds the rest relative to itself, so the prefix may be chosen when installing.
file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tilecc.pc.in tilecc.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tilecc.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
