kiln_component(gpu
  SOURCES
    alignment.cpp
    attention.cpp
    attention_plan.cpp
    contraction.cpp
    distribute.cpp
    emit_thread.cpp
    generate.cpp
    job.cpp
    multiplier.cpp
    points.cpp
    team.cpp
    team_layout.cpp
    teams.cpp
    thread_writer.cpp
    tiles.cpp
  USES codegen
  PRIVATE fmt::fmt kiln_llvm)
