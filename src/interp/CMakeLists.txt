kiln_component(interp
  SOURCES buffer.cpp interpreter.cpp oracle.cpp permitted.cpp permitted_attention.cpp
          permitted_total.cpp symbols.cpp
  USES ir
  PRIVATE fmt::fmt)
