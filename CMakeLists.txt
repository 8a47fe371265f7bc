cmake_minimum_required(VERSION 3.25)
project(kiln VERSION 0.1.0 DESCRIPTION "A tensor compiler" LANGUAGES C CXX)

include(CMakeDependentOption)
option(KILN_BUILD_COMPILER "Build the compiler, which needs LLVM, as well as the runtime" ON)
option(KILN_BUILD_COMMANDS "Build the commands, which need CLI11" ${PROJECT_IS_TOP_LEVEL})
cmake_dependent_option(KILN_BUILD_TESTS "Build the tests, examples and benchmarks"
  ${PROJECT_IS_TOP_LEVEL} "KILN_BUILD_COMPILER;KILN_BUILD_COMMANDS" OFF)
option(KILN_INSTALL "Take part in `cmake --install`" ${PROJECT_IS_TOP_LEVEL})
option(KILN_STATIC_LLVM "Link a private copy of LLVM into the compiler" OFF)
option(KILN_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# A whole target at a time, so that adding a file never changes which others meet.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

if(NOT PROJECT_IS_TOP_LEVEL)
  # Another project builds kiln once and does not edit it, which is far quicker this way.
  if(NOT DEFINED CMAKE_UNITY_BUILD)
    set(CMAKE_UNITY_BUILD ON)
  endif()
  # That project's flags reach this one too. These undo the ones that would break it.
  set(CMAKE_CXX_VISIBILITY_PRESET default)
  add_compile_options(-fno-fast-math -fexceptions $<$<COMPILE_LANGUAGE:CXX>:-frtti> -Wno-error)
elseif(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)
include(cmake/Libraries.cmake)

add_subdirectory(src/runtime)
kiln_library(runtime FILE kiln_runtime COMPONENTS runtime)

if(KILN_BUILD_COMPILER)
  add_subdirectory(src/ir)
  add_subdirectory(src/interp)
  add_subdirectory(src/frontend)
  add_subdirectory(src/passes)
  add_subdirectory(src/codegen)
  add_subdirectory(backends/cpu)
  add_subdirectory(src/driver)
  add_subdirectory(src/check)
  kiln_library(kiln FILE kiln COMPONENTS check driver frontend runtime)
endif()

if(KILN_BUILD_COMMANDS AND KILN_BUILD_COMPILER)
  add_subdirectory(src/cli)
endif()

if(KILN_INSTALL)
  include(cmake/Install.cmake)
endif()

if(KILN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
  add_subdirectory(examples)
  get_directory_property(examples DIRECTORY examples BUILDSYSTEM_TARGETS)
  foreach(example ${examples})
    kiln_target_defaults(${example})
  endforeach()
endif()
