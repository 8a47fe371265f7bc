kiln_component(interp
  SOURCES buffer.cpp interpreter.cpp symbols.cpp
  USES ir
  PRIVATE fmt::fmt)
