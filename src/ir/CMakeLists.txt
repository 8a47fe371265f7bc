kiln_component(ir
  SOURCES blob.cpp bounds.cpp builder.cpp combiner.cpp expr.cpp fold.cpp ir.cpp lexer.cpp literal.cpp
          opcode.cpp packing.cpp places.cpp
          parse.cpp parse_expression.cpp print.cpp rewriter.cpp scalar.cpp verify.cpp
  PRIVATE fmt::fmt kiln_llvm)
