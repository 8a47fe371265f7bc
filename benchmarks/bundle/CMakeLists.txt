add_executable(gpu_packer packer.cpp)
target_link_libraries(gpu_packer PRIVATE kiln_random_programs kiln_runner)
kiln_target_defaults(gpu_packer)

# This one goes to the machine with the card, so it links nothing of the compiler.
add_executable(gpu_worker worker.cpp)
target_link_libraries(gpu_worker PRIVATE kiln_runner fmt::fmt)
kiln_target_defaults(gpu_worker)
