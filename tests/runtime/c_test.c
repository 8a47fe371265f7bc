// What the C functions say about bad arguments. tests/compatibility has their proper use.
#include <stdio.h>
#include <string.h>

#include "kiln/runtime_c.h"

static int failures = 0;

static void check(int holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\n  last error: %s\n", line, condition, kiln_last_error());
  ++failures;
}

#define CHECK(condition) check(condition, #condition, __LINE__)
#define CHECK_FAILS(call, status, words) \
  CHECK((call) == (status) && strstr(kiln_last_error(), words))

static const kiln_function* function_of(const kiln_module* module, const char* name) {
  const kiln_function* function = NULL;
  CHECK(kiln_module_function(module, name, &function) == KILN_OK);
  return function;
}

static void test_views(const kiln_function* head) {
  int32_t values[] = {1, 2, 3, 4, 5};
  int64_t count = 4;
  char ok = 0;
  int32_t y[4] = {0};
  kiln_view inputs[] = {{values, KILN_I32, 1, {5}}, {&count, KILN_I64}, {&ok, KILN_I1}};
  kiln_view output = {y, KILN_I32, 1, {4}};
  CHECK_FAILS(kiln_function_call(head, inputs, 3, &output, 1, NULL), KILN_ERROR_ASSERTION,
              "version1.kiln:12:3: the flag must be set");
  CHECK_FAILS(kiln_function_result_shapes(head, inputs, 3, &output, 0), KILN_ERROR_ARGUMENT,
              "room for 0");
  CHECK_FAILS(kiln_function_call(head, NULL, 3, &output, 1, NULL), KILN_ERROR_ARGUMENT,
              "'inputs' is null");
  CHECK_FAILS(kiln_function_call(NULL, inputs, 3, &output, 1, NULL), KILN_ERROR_ARGUMENT,
              "'function'");
  inputs[0].flags = 6;
  CHECK_FAILS(kiln_function_call(head, inputs, 3, &output, 1, NULL), KILN_ERROR_ARGUMENT,
              "flags, 0x6");
  inputs[0].rank = 9;
  CHECK_FAILS(kiln_function_call(head, inputs, 3, &output, 1, NULL), KILN_ERROR_ARGUMENT, "rank 9");
  inputs[0].type = 99;
  CHECK_FAILS(kiln_function_call(head, inputs, 3, &output, 1, NULL), KILN_ERROR_ARGUMENT, "99");
}

static void test_contexts(const kiln_function* weigh) {
  float a[4] = {0};
  float y[2] = {0};
  const kiln_view input = {a, KILN_F32, 2, {2, 2}};
  const kiln_view output = {y, KILN_F32, 1, {2}};
  char workspace = 0;
  kiln_context* context = NULL;
  CHECK(kiln_context_create(1, &context) == KILN_OK);
  CHECK(kiln_context_use_workspace(context, &workspace, 1) == KILN_OK);
  CHECK_FAILS(kiln_function_call(weigh, &input, 1, &output, 1, context), KILN_ERROR_ARGUMENT,
              "workspace");
  kiln_context_free(context);
  CHECK_FAILS(kiln_context_create(-1, &context), KILN_ERROR_ARGUMENT, "not -1");
  CHECK(context == NULL);
  CHECK_FAILS(kiln_context_create_on_pool(2, NULL, NULL, &context), KILN_ERROR_ARGUMENT,
              "'parallel_for'");
}

int main(void) {
  kiln_module* module = NULL;
  CHECK_FAILS(kiln_module_load("no/such.kmod", &module), KILN_ERROR_RESOURCE, "no/such.kmod");
  CHECK_FAILS(kiln_module_from_bytes("text", 4, &module), KILN_ERROR_PROGRAM, "not a kiln module");
  CHECK(kiln_module_function_count(module) == 0 && kiln_function_input(NULL, 0) == NULL);
  CHECK(kiln_module_load(KILN_VERSION1_MODULE, &module) == KILN_OK);
  const kiln_function* none = NULL;
  CHECK_FAILS(kiln_module_function(module, "tail", &none), KILN_ERROR_ARGUMENT, "linear, head");
  CHECK_FAILS(kiln_function_call(function_of(module, "linear"), NULL, 0, NULL, 0, NULL),
              KILN_ERROR_ARGUMENT, "not bound");

  test_views(function_of(module, "head"));
  test_contexts(function_of(module, "weigh"));
  kiln_module_free(module);
  return failures > 0 ? 1 : 0;
}
