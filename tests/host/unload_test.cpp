#include <dlfcn.h>

#include <vector>

#include "kiln/runtime_c.h"
#include "support/catch.h"

#define KILN_LOADED(name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

TEST_CASE("dlclose leaves the code that the shared pool's threads are running") {
  void* const library = dlopen(KILN_RUNTIME, RTLD_NOW);
  REQUIRE(library != nullptr);
  kiln_module* module = nullptr;
  const kiln_function* weigh = nullptr;
  kiln_context* context = nullptr;
  REQUIRE(KILN_LOADED(kiln_module_load)(KILN_VERSION1_MODULE, &module) == KILN_OK);
  REQUIRE(KILN_LOADED(kiln_module_function)(module, "weigh", &weigh) == KILN_OK);
  REQUIRE(KILN_LOADED(kiln_context_create)(0, &context) == KILN_OK);
  std::vector<float> x(512 * 512, 1);
  std::vector<float> y(512);
  const kiln_view input{x.data(), KILN_F32, 2, {512, 512}};
  const kiln_view output{y.data(), KILN_F32, 1, {512}};
  CHECK(KILN_LOADED(kiln_function_call)(weigh, &input, 1, &output, 1, context) == KILN_OK);
  KILN_LOADED(kiln_context_free)(context);
  KILN_LOADED(kiln_module_free)(module);
  REQUIRE(dlclose(library) == 0);
  CHECK(dlopen(KILN_RUNTIME, RTLD_NOW | RTLD_NOLOAD) != nullptr);
}
