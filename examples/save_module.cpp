// Compiles a softmax ahead of time, into a file that run_module.c and openmp_pool.cpp load.
#include <kiln/kiln.h>

#include <cstdio>

// Whoever loads the module gets the best of these that their processor can run.
constexpr const char* kTargets = "cpu:x86-64,cpu:x86-64-v3,cpu:x86-64-v4,cpu:cortex-a53";

int main(int argc, char** argv) try {
  kiln::Builder b("softmax");
  b.output(kiln::softmax(b.input("x", kiln::f32, {b.dim("rows"), b.dim("columns")})));
  kiln::compile_to_file(b.finish(), argc > 1 ? argv[1] : "softmax.kmod", {.target = kTargets});
  return 0;
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
