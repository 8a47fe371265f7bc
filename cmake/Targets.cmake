# The compiler settings of every target that this project builds. Contraction is off because the
# interpreter's own arithmetic must round as written.
function(kiln_target_defaults target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
    -Wno-sign-compare -ffp-contract=off $<$<BOOL:${KILN_WERROR}>:-Werror>)
  # GCC takes the sources of a unity build for headers, and inlines less in a shared library.
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage;-fno-semantic-interposition>")
  # Since fmt 12.2, the light header <fmt/core.h> declares fmt::format only on request.
  target_compile_definitions(${target} PRIVATE FMT_DEPRECATED_HEAVY_CORE)
endfunction()

# kiln_component(NAME [SOURCES ...] [USES component ...] [PRIVATE library ...])
#
# Makes the library kiln_NAME from the current directory, whose headers others include as
# "NAME/header.h". A component sees the headers of the components that it USES and of no others,
# which keeps includes pointing one way. Its sources are all the directory's, unless they are listed.
function(kiln_component name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;PRIVATE")
  if(NOT arg_SOURCES)
    file(GLOB_RECURSE arg_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  set(headers ${PROJECT_BINARY_DIR}/headers/${name})
  file(MAKE_DIRECTORY ${headers})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${headers}/${name} SYMBOLIC)
  list(TRANSFORM arg_USES PREPEND kiln_)

  add_library(kiln_${name} STATIC ${arg_SOURCES})
  target_include_directories(kiln_${name} PUBLIC ${headers} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(kiln_${name} PUBLIC ${arg_USES} PRIVATE ${arg_PRIVATE})
  kiln_target_defaults(kiln_${name})
  # The host may use kiln from its own static destructors, so kiln's statics are never destroyed.
  target_compile_options(kiln_${name} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wexit-time-destructors>)
endfunction()
