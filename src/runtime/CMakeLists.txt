kiln_component(runtime
  SOURCES binding.cpp cpu_executor.cpp frame.cpp host.cpp memory.cpp module.cpp plan.cpp
          thread_pool.cpp
  PRIVATE fmt::fmt Threads::Threads)
