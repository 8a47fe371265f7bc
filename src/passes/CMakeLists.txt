kiln_component(passes
  SOURCES
    math/algebra.cpp
    math/derived.cpp
    math/exact.cpp
    math/expand_math.cpp
    math/exponential.cpp
    math/small_floats.cpp
    math/trigonometric.cpp
    plan_memory.cpp
  USES ir
  PRIVATE fmt::fmt)
