kiln_component(passes
  SOURCES
    access.cpp
    cost.cpp
    fuse.cpp
    inline_producers.cpp
    keep_rows.cpp
    lane_totals.cpp
    math/algebra.cpp
    math/derived.cpp
    math/exact.cpp
    math/expand_math.cpp
    math/exponential.cpp
    math/small_floats.cpp
    math/trigonometric.cpp
    plan_memory.cpp
    relax_arithmetic.cpp
    schedule.cpp
    set_accumulators.cpp
    simplify.cpp
    split_reduction.cpp
    tile.cpp
    unify_sizes.cpp
    vector_transpose.cpp
    vectorize.cpp
    workload.cpp
  USES ir
  PRIVATE fmt::fmt)
