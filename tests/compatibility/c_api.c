// Frozen once released: see CMakeLists.txt.
//
// Every name of kiln/runtime_c.h, with the runtime alone, on the module that version 0.1 saved.
#include <kiln/runtime_c.h>
#include <string.h>

#include "expect.h"

#if KILN_VERSION_MAJOR == 0 && KILN_VERSION_MINOR == 0 && KILN_VERSION_PATCH == 0
#error "the version must be known to the preprocessor"
#endif

static const kiln_function* function_of(const kiln_module* module, const char* name) {
  const kiln_function* function = NULL;
  EXPECT(kiln_module_function(module, name, &function) == KILN_OK);
  return function;
}

// Bindings for other languages copy these numbers.
static void numbers_and_layouts(void) {
  const kiln_status statuses[] = {KILN_OK,
                                  KILN_ERROR_PROGRAM,
                                  KILN_ERROR_ARGUMENT,
                                  KILN_ERROR_ASSERTION,
                                  KILN_ERROR_RESOURCE,
                                  KILN_ERROR_INTERNAL};
  const kiln_dtype types[] = {KILN_I1,         KILN_I8,     KILN_I16,       KILN_I32, KILN_I64,
                              KILN_F16,        KILN_BF16,   KILN_F32,       KILN_F64, KILN_F8E4M3FN,
                              KILN_F8E4M3FNUZ, KILN_F8E5M2, KILN_F8E5M2FNUZ};
  const kiln_view_flag flag = KILN_VIEW_ON_DEVICE;
  for (int k = 0; k < 6; ++k) EXPECT((int)statuses[k] == k);
  for (int k = 0; k < 13; ++k) EXPECT((int)types[k] == k);
  EXPECT(flag == 1 && KILN_MAX_RANK == 8);
  EXPECT(offsetof(kiln_view, type) == 8 && offsetof(kiln_view, rank) == 12);
  EXPECT(offsetof(kiln_view, shape) == 16 && offsetof(kiln_view, strides) == 80);
  EXPECT(offsetof(kiln_view, flags) == 88 && sizeof(kiln_view) == 96);
  EXPECT(offsetof(kiln_parameter, type) == 8 && offsetof(kiln_parameter, rank) == 12);
  EXPECT(offsetof(kiln_parameter, shape) == 16 && offsetof(kiln_parameter, is_strided) == 80);
  EXPECT(offsetof(kiln_parameter, alias) == 84);

  char version[32];
  snprintf(version, sizeof version, "%d.%d.%d", KILN_VERSION_MAJOR, KILN_VERSION_MINOR,
           KILN_VERSION_PATCH);
  EXPECT(strcmp(version, KILN_VERSION) == 0 && strcmp(version, kiln_version()) == 0);
}

static void weights_and_strides(const kiln_module* module) {
  float w[] = {1, 0, 0, 1, 1, 1};
  const char* name = "w";
  const kiln_view weight = {.data = w, .type = KILN_F32, .rank = 2, .shape = {2, 3}};
  kiln_module* bound = NULL;
  EXPECT(kiln_module_bind(module, &name, &weight, 1, NULL, &bound) == KILN_OK);

  const kiln_function* linear = function_of(bound, "linear");
  EXPECT(kiln_function_input_count(linear) == 1 && kiln_function_output_count(linear) == 1);
  EXPECT(!kiln_function_input(linear, 1) && !kiln_function_output(linear, 1));
  const kiln_parameter* input = kiln_function_input(linear, 0);
  EXPECT(strcmp(input->name, "x") == 0 && input->type == KILN_F32 && input->is_strided);
  EXPECT(input->rank == 2 && input->shape[0] == -1 && input->shape[1] == 3 && input->alias == -1);

  float transposed[] = {1, 4, 2, 5, 3, 6};
  const int64_t strides[] = {1, 2};
  const kiln_view x = {transposed, KILN_F32, 2, {2, 3}, strides, 0};
  float y[4] = {0};
  kiln_view output = {.data = y};
  EXPECT(kiln_function_result_shapes(linear, &x, 1, &output, 1) == KILN_OK);
  EXPECT(output.type == KILN_F32 && output.rank == 2 && output.shape[1] == 2);
  EXPECT(kiln_function_call(linear, &x, 1, &output, 1, NULL) == KILN_OK);
  EXPECT(y[0] == 1 && y[1] == 6 && y[2] == 4 && y[3] == 15);
  kiln_module_free(bound);
}

static void sizes_and_assertions(const kiln_function* head) {
  int32_t values[] = {1, 2, 3, 4, 5};
  int64_t count = 4;
  char ok = 1;
  int32_t y[5] = {0};
  const kiln_view inputs[] = {{values, KILN_I32, 1, {5}}, {&count, KILN_I64}, {&ok, KILN_I1}};
  const kiln_view output = {y, KILN_I32, 1, {4}};
  EXPECT(kiln_function_call(head, inputs, 3, &output, 1, NULL) == KILN_OK);
  EXPECT(y[0] == 101 && y[1] == 202 && y[2] == 303 && y[3] == 104 && y[4] == 0);
  ok = 0;
  EXPECT(kiln_function_call(head, inputs, 3, &output, 1, NULL) == KILN_ERROR_ASSERTION);
  EXPECT(strstr(kiln_last_error(), "the flag must be set"));
  count = 6;
  EXPECT(kiln_function_call(head, inputs, 3, &output, 1, NULL) == KILN_ERROR_ARGUMENT);
}

static void update_in_place(const kiln_function* put) {
  char list[] = "cat";
  char item = 'u';
  int64_t at = 1;
  const kiln_view inputs[] = {{list, KILN_I8, 1, {3}}, {&item, KILN_I8}, {&at, KILN_I64}};
  kiln_context* context = NULL;
  EXPECT(kiln_context_create(0, &context) == KILN_OK);
  EXPECT(kiln_context_use_stream(context, NULL) == KILN_OK);
  EXPECT(kiln_function_output(put, 0)->alias == 0);
  EXPECT(kiln_function_call(put, inputs, 3, &inputs[0], 1, context) == KILN_OK);
  EXPECT(kiln_context_synchronize(context) == KILN_OK && strcmp(list, "cut") == 0);
  kiln_context_free(context);
}

static void in_turn(void* loops, int workers, void (*work)(void* job, int worker), void* job) {
  ++*(int*)loops;
  for (int worker = 0; worker < workers; ++worker) work(job, worker);
}

static void own_threads_and_memory(const kiln_function* weigh) {
  enum { kSide = 2048 };
  static float a[kSide * kSide];
  float y[kSide] = {0};
  for (int i = 0; i < kSide * kSide; ++i) a[i] = 1;
  const kiln_view input = {a, KILN_F32, 2, {kSide, kSide}};
  const kiln_view output = {y, KILN_F32, 1, {kSide}};

  const kiln_parallel_for pool = in_turn;
  int loops = 0;
  kiln_context* context = NULL;
  size_t bytes = 0;
  EXPECT(kiln_context_create_on_pool(3, pool, &loops, &context) == KILN_OK);
  EXPECT(kiln_function_workspace_bytes(weigh, &input, 1, context, &bytes) == KILN_OK);
  void* workspace = malloc(bytes);
  EXPECT(kiln_context_use_workspace(context, workspace, bytes) == KILN_OK);
  EXPECT(kiln_function_call(weigh, &input, 1, &output, 1, context) == KILN_OK);
  EXPECT(loops > 0 && y[0] == kSide * kSide && y[kSide - 1] == kSide * kSide);
  kiln_context_free(context);
  free(workspace);
}

static kiln_module* from_memory(const char* path) {
  static char bytes[1 << 20];
  FILE* file = fopen(path, "rb");
  EXPECT(file);
  const size_t size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  kiln_module* module = NULL;
  EXPECT(kiln_module_from_bytes(bytes, size - 1, &module) == KILN_ERROR_PROGRAM);
  EXPECT(kiln_module_from_bytes(bytes, size, &module) == KILN_OK);
  return module;
}

int main(void) {
  numbers_and_layouts();
  kiln_module* modules[] = {from_memory("version1.kmod"), NULL};
  EXPECT(kiln_module_load("missing.kmod", &modules[1]) == KILN_ERROR_RESOURCE);
  EXPECT(kiln_module_load("version1.kmod", &modules[1]) == KILN_OK);
  for (int k = 0; k < 2; ++k) {
    kiln_module* module = modules[k];
    EXPECT(strncmp(kiln_module_target(module), "cpu:", 4) == 0);
    EXPECT(kiln_module_function_count(module) == 4 && !kiln_module_function_name(module, 4));
    EXPECT(strcmp(kiln_module_function_name(module, 2), "weigh") == 0);
    weights_and_strides(module);
    sizes_and_assertions(function_of(module, "head"));
    update_in_place(function_of(module, "put"));
    own_threads_and_memory(function_of(module, "weigh"));
    kiln_module_free(module);
  }
  return 0;
}
