# `cmake --install`, the package that find_package reads, and CPack's archives.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(installed)
foreach(target kiln_runtime_shared kiln_shared kiln-run kiln)
  if(TARGET ${target})
    list(APPEND installed ${target})
  endif()
endforeach()
# The loader must be told of an LLVM or a fmt that is outside the system's directories.
set_target_properties(${installed} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

add_custom_target(kiln_installed)  # builds only what is installed
add_dependencies(kiln_installed ${installed})

install(TARGETS ${installed} EXPORT kiln INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/kiln TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

# The libraries are shared and their headers stand alone, so the package is just its targets.
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)
install(EXPORT kiln NAMESPACE kiln:: FILE kiln-targets.cmake DESTINATION ${package_directory})
file(CONFIGURE OUTPUT kiln-config.cmake @ONLY
  CONTENT "include(\"\${CMAKE_CURRENT_LIST_DIR}/kiln-targets.cmake\")\n")
write_basic_package_version_file(kiln-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/kiln-config.cmake ${PROJECT_BINARY_DIR}/kiln-config-version.cmake
  DESTINATION ${package_directory})

if(PROJECT_IS_TOP_LEVEL)
  # The whole of kiln includes the runtime, so only one of the two packages can be installed.
  if(KILN_BUILD_COMPILER)
    set(CPACK_PACKAGE_NAME kiln)
    set(CPACK_PACKAGE_DESCRIPTION "kiln compiles tensor programs into fused machine code.")
    set(CPACK_DEBIAN_PACKAGE_PROVIDES "kiln-runtime (= ${PROJECT_VERSION})")
    set(CPACK_DEBIAN_PACKAGE_CONFLICTS kiln-runtime)
    set(CPACK_DEBIAN_PACKAGE_REPLACES kiln-runtime)
  else()
    set(CPACK_PACKAGE_NAME kiln-runtime)
    set(CPACK_PACKAGE_DESCRIPTION "The part of kiln that runs saved modules. It needs no LLVM.")
  endif()
  set(CPACK_GENERATOR TGZ)
  find_program(KILN_DPKG_SHLIBDEPS dpkg-shlibdeps)
  if(KILN_DPKG_SHLIBDEPS)
    list(APPEND CPACK_GENERATOR DEB)
  endif()
  set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_PACKAGE_CONTACT "The kiln maintainers")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)  # the dependencies are read from the binaries
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  include(CPack)
endif()
