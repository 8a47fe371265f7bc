# The shared libraries that users link, and what they export.

# Writes a linker script that exports the classes and functions of the public headers, and hides the
# rest: kiln's internals, a static LLVM, and instances of the standard library's templates. A
# declaration counts if it starts a line, as all do that are not members.
function(kiln_write_exports script)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  set(names "[a-z][a-z]E")  # operators
  foreach(header ${headers})
    file(READ ${header} text)
    string(REGEX REPLACE "[][;]" "," text "${text}")  # they would split a list
    string(REGEX MATCHALL "\n(class|struct) [A-Za-z0-9]+ |\n[^ /#\n][^(\n]*\\(" starts "${text}")
    foreach(start ${starts})
      if(start MATCHES "([A-Za-z0-9_]+)[ (]$")
        string(LENGTH ${CMAKE_MATCH_1} length)
        list(APPEND names ${length}${CMAKE_MATCH_1})
      endif()
    endforeach()
  endforeach()
  list(REMOVE_DUPLICATES names)

  # Mangled, these start a function or member, a const member, and a class's type and vtable.
  set(patterns "kiln_*")
  foreach(start _ZN _ZNK _ZT[ISV]N)
    foreach(name ${names})
      list(APPEND patterns ${start}4kiln${name}* ${start}4kiln6detail${name}*
        ${start}4kiln3ops${name}*)
    endforeach()
  endforeach()
  list(JOIN patterns ";\n" patterns)
  file(CONFIGURE OUTPUT ${script} CONTENT "{\nglobal:\n${patterns};\nlocal: *;\n};\n")
endfunction()

set(kiln_exports ${PROJECT_BINARY_DIR}/exports.map)
kiln_write_exports(${kiln_exports})

# kiln_library(NAME FILE file COMPONENTS component ...)
#
# Makes kiln::NAME, in libFILE.so, from the components that implement a public header. The ones that
# those use come along as needed.
function(kiln_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" FILE COMPONENTS)
  set(target ${arg_FILE}_shared)
  add_library(${target} SHARED)
  add_library(kiln::${name} ALIAS ${target})
  foreach(component ${arg_COMPONENTS})
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:kiln_${component}>)
    target_link_libraries(${target} PRIVATE kiln_${component})
  endforeach()
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_compile_features(${target} INTERFACE cxx_std_20)
  # The shared pool's threads outlive `dlclose`, so their code has to stay loaded.
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${kiln_exports},--gc-sections,--as-needed,-z,nodelete)
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name}
    OUTPUT_NAME ${arg_FILE}
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
    LINK_DEPENDS ${kiln_exports})
endfunction()

# kiln_public_command(NAME TARGET) names an executable kiln::NAME, here and in the installed package.
function(kiln_public_command name target)
  add_executable(kiln::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
endfunction()
