// The C header, from C and with the runtime alone, on a module that an earlier build saved.
#include <stdio.h>
#include <stdlib.h>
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

static void test_weights_and_strides(const kiln_module* module) {
  float w[] = {1, 0, 0, 1, 1, 1};
  float transposed[] = {1, 4, 2, 5, 3, 6};
  const int64_t strides[] = {1, 2};
  const char* name = "w";
  const kiln_view weight = {w, KILN_F32, 2, {2, 3}, NULL};
  const kiln_view x = {transposed, KILN_F32, 2, {2, 3}, strides};
  float y[4] = {0};
  kiln_view output = {y, 0, 0, {0}, NULL};
  CHECK_FAILS(kiln_function_call(function_of(module, "linear"), &x, 1, &output, 1, NULL),
              KILN_ERROR_ARGUMENT, "not bound");

  kiln_module* bound = NULL;
  CHECK(kiln_module_bind(module, &name, &weight, 1, NULL, &bound) == KILN_OK);
  const kiln_function* linear = function_of(bound, "linear");
  const kiln_parameter* input = kiln_function_input(linear, 0);
  CHECK(strcmp(input->name, "x") == 0 && input->is_strided && input->shape[1] == 3);
  CHECK(kiln_function_result_shapes(linear, &x, 1, &output, 1) == KILN_OK);
  CHECK(output.type == KILN_F32 && output.rank == 2 && output.shape[1] == 2);
  CHECK(kiln_function_call(linear, &x, 1, &output, 1, NULL) == KILN_OK);
  CHECK(y[0] == 1 && y[1] == 6 && y[2] == 4 && y[3] == 15);
  kiln_module_free(bound);
}

static void test_checks(const kiln_function* head) {
  int32_t values[] = {1, 2, 3, 4, 5};
  int64_t count = 4;
  char ok = 1;
  int32_t y[6] = {0};
  kiln_view inputs[] = {{values, KILN_I32, 1, {5}, NULL},
                        {&count, KILN_I64, 0, {0}, NULL},
                        {&ok, KILN_I1, 0, {0}, NULL}};
  const kiln_view output = {y, KILN_I32, 1, {4}, NULL};
  CHECK(kiln_function_call(head, inputs, 3, &output, 1, NULL) == KILN_OK);
  CHECK(y[0] == 101 && y[1] == 202 && y[2] == 303 && y[3] == 104 && y[4] == 0);
  ok = 0;
  CHECK_FAILS(kiln_function_call(head, inputs, 3, &output, 1, NULL), KILN_ERROR_ASSERTION,
              "version1.kiln:10:3: the flag must be set");
  count = 6;
  CHECK_FAILS(kiln_function_call(head, inputs, 3, &output, 1, NULL), KILN_ERROR_ARGUMENT,
              "6 is more than 5");
  CHECK_FAILS(kiln_function_call(head, NULL, 3, &output, 1, NULL), KILN_ERROR_ARGUMENT,
              "'inputs' is null");
  CHECK_FAILS(kiln_function_call(NULL, inputs, 3, &output, 1, NULL), KILN_ERROR_ARGUMENT,
              "'function'");
  inputs[0].rank = 9;
  CHECK_FAILS(kiln_function_call(head, inputs, 3, &output, 1, NULL), KILN_ERROR_ARGUMENT, "rank 9");
  inputs[0].type = 99;
  CHECK_FAILS(kiln_function_call(head, inputs, 3, &output, 1, NULL), KILN_ERROR_ARGUMENT, "99");
}

static void in_turn(void* loops, int workers, void (*work)(void* job, int worker), void* job) {
  ++*(int*)loops;
  for (int worker = 0; worker < workers; ++worker) work(job, worker);
}

static void test_host_threads_and_memory(const kiln_function* weigh) {
  enum { kSide = 512 };
  static float a[kSide * kSide];
  float y[kSide] = {0};
  for (int i = 0; i < kSide * kSide; ++i) a[i] = 1;
  const kiln_view input = {a, KILN_F32, 2, {kSide, kSide}, NULL};
  const kiln_view output = {y, KILN_F32, 1, {kSide}, NULL};

  int loops = 0;
  kiln_context* context = NULL;
  size_t bytes = 0;
  CHECK(kiln_context_create_on_pool(3, in_turn, &loops, &context) == KILN_OK);
  CHECK(kiln_function_workspace_bytes(weigh, &input, 1, context, &bytes) == KILN_OK);
  void* workspace = malloc(bytes);
  CHECK(kiln_context_use_workspace(context, workspace, bytes - 1) == KILN_OK);
  CHECK_FAILS(kiln_function_call(weigh, &input, 1, &output, 1, context), KILN_ERROR_ARGUMENT,
              "workspace");
  CHECK(kiln_context_use_workspace(context, workspace, bytes) == KILN_OK);
  CHECK(kiln_function_call(weigh, &input, 1, &output, 1, context) == KILN_OK);
  CHECK(loops > 0 && y[0] == kSide * kSide && y[kSide - 1] == kSide * kSide);
  kiln_context_free(context);
  free(workspace);
  CHECK_FAILS(kiln_context_create(-1, &context), KILN_ERROR_ARGUMENT, "not -1");
  CHECK(context == NULL);
}

int main(void) {
  kiln_module* module = NULL;
  CHECK_FAILS(kiln_module_load("no/such.kmod", &module), KILN_ERROR_RESOURCE, "no/such.kmod");
  CHECK_FAILS(kiln_module_from_bytes("text", 4, &module), KILN_ERROR_PROGRAM, "not a kiln module");
  CHECK(kiln_module_load(KILN_VERSION1_MODULE, &module) == KILN_OK);
  if (!module) return 1;
  CHECK(strncmp(kiln_module_target(module), "cpu:", 4) == 0);
  CHECK(strcmp(kiln_module_function_name(module, 2), "weigh") == 0);
  CHECK(kiln_module_function_name(module, 4) == NULL);
  CHECK(kiln_function_output(function_of(module, "put"), 0)->alias == 0);
  const kiln_function* none = NULL;
  CHECK_FAILS(kiln_module_function(module, "tail", &none), KILN_ERROR_ARGUMENT, "linear, head");

  test_weights_and_strides(module);
  test_checks(function_of(module, "head"));
  test_host_threads_and_memory(function_of(module, "weigh"));
  kiln_module_free(module);
  return failures > 0 ? 1 : 0;
}
