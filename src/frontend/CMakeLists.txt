kiln_component(frontend
  SOURCES
    builder/builder.cpp
    builder/call.cpp
    builder/elementwise.cpp
    builder/emitter.cpp
    builder/library.cpp
    builder/nest.cpp
    builder/node.cpp
    builder/values.cpp
    mlir/import.cpp
  USES ir
  PRIVATE fmt::fmt kiln_llvm)

# Reading kiln text needs the IR's parser.
if(EXISTS ${PROJECT_SOURCE_DIR}/src/ir/parse.h AND EXISTS ${PROJECT_SOURCE_DIR}/src/ir/print.h)
  target_sources(kiln_frontend PRIVATE program.cpp)
endif()
