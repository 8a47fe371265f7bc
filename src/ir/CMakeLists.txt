kiln_component(ir
  SOURCES bounds.cpp builder.cpp combiner.cpp expr.cpp fold.cpp ir.cpp literal.cpp opcode.cpp
          print.cpp rewriter.cpp scalar.cpp verify.cpp
  PRIVATE fmt::fmt kiln_llvm)
