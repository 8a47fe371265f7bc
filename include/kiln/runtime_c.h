// The runtime, for C99 and for other languages' foreign function interfaces: it loads saved modules
// and calls them. Each function does what its namesake in kiln/module.h does.
#ifndef KILN_RUNTIME_C_H
#define KILN_RUNTIME_C_H

// NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C
#include <stddef.h>
#include <stdint.h>

#include "kiln/version.h"

#ifdef __cplusplus
extern "C" {
#endif

// The `KILN_VERSION` of the library that is loaded.
const char* kiln_version(void);

typedef enum kiln_status {
  KILN_OK,
  KILN_ERROR_PROGRAM,    // the module is damaged, or too new
  KILN_ERROR_ARGUMENT,   // the arguments do not fit
  KILN_ERROR_ASSERTION,  // an assertion in the program failed
  KILN_ERROR_RESOURCE,   // memory, a file or the module's hardware is not available
  KILN_ERROR_INTERNAL,   // a bug in kiln
} kiln_status;

// The message of this thread's latest failure. It lasts until the next one.
const char* kiln_last_error(void);

// ---- Tensors ----

typedef enum kiln_dtype {
  KILN_I1,
  KILN_I8,
  KILN_I16,
  KILN_I32,
  KILN_I64,
  KILN_F16,
  KILN_BF16,
  KILN_F32,
  KILN_F64,
  KILN_F8E4M3FN,
  KILN_F8E4M3FNUZ,
  KILN_F8E5M2,
  KILN_F8E5M2FNUZ,
} kiln_dtype;

#define KILN_MAX_RANK 8

typedef enum kiln_view_flag {
  KILN_VIEW_ON_DEVICE = 1,  // `data` is in a GPU's memory
} kiln_view_flag;

typedef struct kiln_view {
  void* data;
  int32_t type;  // a kiln_dtype
  int32_t rank;
  int64_t shape[KILN_MAX_RANK];
  const int64_t* strides;  // in elements; null if it is dense and row-major
  uint64_t flags;          // each a kiln_view_flag; the other bits are 0
} kiln_view;

// An input or an output of a function. Only kiln makes one, and it may gain fields at its end.
typedef struct kiln_parameter {
  const char* name;  // lives as long as the module
  int32_t type;      // a kiln_dtype
  int32_t rank;
  int64_t shape[KILN_MAX_RANK];  // -1 for a size that is set at the call
  int32_t is_strided;
  int32_t alias;  // for an output that is updated in place, the position of its input; else -1
  int32_t is_unsigned;
  int32_t is_computed;  // for an output: whether only running the call finds its shape
} kiln_parameter;

// ---- Contexts: the threads and the temporary memory of one call at a time ----

typedef struct kiln_context kiln_context;

// Calls `work(job, worker)` once for each worker in [0, workers), on any threads, and waits.
typedef void (*kiln_parallel_for)(void* user, int workers, void (*work)(void* job, int worker),
                                  void* job);

// With 0 threads, it uses the process's shared ones. Wherever else a context is taken, null stands
// for one that belongs to the calling thread.
kiln_status kiln_context_create(int threads, kiln_context** context);
kiln_status kiln_context_create_on_pool(int threads, kiln_parallel_for parallel_for, void* user,
                                        kiln_context** context);
kiln_status kiln_context_use_workspace(kiln_context* context, void* memory, size_t bytes);
kiln_status kiln_context_use_stream(kiln_context* context, void* stream);
kiln_status kiln_context_synchronize(kiln_context* context);
kiln_status kiln_context_release_memory(kiln_context* context);
void kiln_context_free(kiln_context* context);

// ---- Modules, which any number of threads may share ----

typedef struct kiln_module kiln_module;
typedef struct kiln_function kiln_function;  // belongs to its module

kiln_status kiln_module_load(const char* file, kiln_module** module);
kiln_status kiln_module_from_bytes(const void* bytes, size_t size, kiln_module** module);
kiln_status kiln_module_bind(const kiln_module* module, const char* const* names,
                             const kiln_view* weights, size_t count, kiln_context* context,
                             kiln_module** bound);
void kiln_module_free(kiln_module* module);

const char* kiln_module_target(const kiln_module* module);

size_t kiln_module_function_count(const kiln_module* module);

// Null if `index` is past the last.
const char* kiln_module_function_name(const kiln_module* module, size_t index);
kiln_status kiln_module_function(const kiln_module* module, const char* name,
                                 const kiln_function** function);

// ---- Functions ----

size_t kiln_function_input_count(const kiln_function* function);
size_t kiln_function_output_count(const kiln_function* function);

// Null if `index` is past the last.
const kiln_parameter* kiln_function_input(const kiln_function* function, size_t index);
const kiln_parameter* kiln_function_output(const kiln_function* function, size_t index);

// Sets all of each output but `data` and `flags`.
kiln_status kiln_function_result_shapes(const kiln_function* function, const kiln_view* inputs,
                                        size_t input_count, kiln_view* outputs,
                                        size_t output_count);
kiln_status kiln_function_workspace_bytes(const kiln_function* function, const kiln_view* inputs,
                                          size_t input_count, const kiln_context* context,
                                          size_t* bytes);

// A warm call with up to 64 arguments allocates nothing.
kiln_status kiln_function_call(const kiln_function* function, const kiln_view* inputs,
                               size_t input_count, const kiln_view* outputs, size_t output_count,
                               kiln_context* context);

// Gives `bytes` of memory for an output. Null ends the call, unless `bytes` is 0.
typedef void* (*kiln_allocate)(void* user, size_t output, size_t bytes);

// A call that sets all of each output but `flags`, and takes its `data` from `allocate`.
kiln_status kiln_function_call_allocating(const kiln_function* function, const kiln_view* inputs,
                                          size_t input_count, kiln_view* outputs,
                                          size_t output_count, kiln_allocate allocate, void* user,
                                          kiln_context* context);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, readability-identifier-naming)

#endif
