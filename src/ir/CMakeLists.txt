kiln_component(ir
  SOURCES blob.cpp bounds.cpp builder.cpp combiner.cpp expr.cpp fold.cpp ir.cpp lexer.cpp literal.cpp
          opcode.cpp packing.cpp parse.cpp parse_expression.cpp places.cpp print.cpp rewriter.cpp
          running_total.cpp scalar.cpp structure.cpp verify.cpp
  PRIVATE fmt::fmt kiln_llvm)
