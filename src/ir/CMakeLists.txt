kiln_component(ir
  SOURCES bounds.cpp builder.cpp combiner.cpp expr.cpp fold.cpp ir.cpp opcode.cpp rewriter.cpp
          scalar.cpp
  PRIVATE fmt::fmt kiln_llvm)
