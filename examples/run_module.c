// Runs the module that save_module.cpp wrote, from C and with no compiler in the process.
#include <kiln/runtime_c.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void check(kiln_status status) {
  if (status == KILN_OK) return;
  fprintf(stderr, "%s\n", kiln_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  kiln_module* module = NULL;
  const kiln_function* softmax = NULL;
  kiln_context* context = NULL;
  check(kiln_module_load(argc > 1 ? argv[1] : "softmax.kmod", &module));
  check(kiln_module_function(module, "softmax", &softmax));
  check(kiln_context_create(1, &context));

  float x[4] = {logf(1), logf(2), logf(3), logf(4)};
  float y[4] = {0};
  const kiln_view input = {.data = x, .type = KILN_F32, .rank = 2, .shape = {1, 4}};
  const kiln_view output = {.data = y, .type = KILN_F32, .rank = 2, .shape = {1, 4}};
  check(kiln_function_call(softmax, &input, 1, &output, 1, context));

  kiln_context_free(context);
  kiln_module_free(module);

  int right = 0;
  for (int j = 0; j < 4; ++j) right += fabs(y[j] - (j + 1) / 10.0) < 1e-6;
  printf("%d of 4 values match the reference\n", right);
  return right == 4 ? 0 : 1;
}
