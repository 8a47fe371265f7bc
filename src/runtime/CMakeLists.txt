kiln_component(runtime
  SOURCES
    binding.cpp
    c_api.cpp
    context.cpp
    cpu_code.cpp
    cpu_executor.cpp
    cpu_features.cpp
    crc32.cpp
    device.cpp
    device_queue.cpp
    files.cpp
    flow.cpp
    format.cpp
    frame.cpp
    function.cpp
    gpu_executor.cpp
    host.cpp
    loaders.cpp
    memory.cpp
    module.cpp
    perf_map.cpp
    plan.cpp
    stack.cpp
    thread_pool.cpp
    validate.cpp
    variant.cpp
    vendor_device.cpp
    view.cpp
    workspace.cpp
    ${PROJECT_SOURCE_DIR}/backends/cuda/device.cpp
    ${PROJECT_SOURCE_DIR}/backends/hip/device.cpp
  PRIVATE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

# Programs ship this library, and most of it runs once. So only what every call runs is built for
# speed.
set(optimized $<CONFIG:Release,RelWithDebInfo>)
target_compile_options(kiln_runtime PRIVATE -ffunction-sections -fdata-sections $<${optimized}:-Os>)
set_source_files_properties(cpu_executor.cpp flow.cpp frame.cpp function.cpp plan.cpp
  thread_pool.cpp workspace.cpp PROPERTIES COMPILE_OPTIONS $<${optimized}:-O2>)
