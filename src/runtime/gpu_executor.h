// Queues the steps of a plan on a GPU.
//
// A kernel takes its launch's arguments and then the number of its first task, and each workgroup
// runs one task. Every pointer that it gets is aligned to `kDeviceAlignment`.
#pragma once

#include <vector>

#include "runtime/variant.h"

namespace kiln::runtime {

inline constexpr int kDeviceAlignment = 16;

// In any code with assertions. One thread of it takes (i8* holds, i64* failure, i64 id), and sets
// `*failure` to `id` if both are 0.
inline constexpr const char* kNoteFailureKernel = "kiln_note_failure";

// The same for an assertion with an index. It also takes (i64* index, i64 size), and sets the two
// words after `failure` to those.
inline constexpr const char* kNoteStrayIndexKernel = "kiln_note_stray_index";

// Throws a resource error unless this thread's GPU can run the code.
std::vector<Entry> load_on_gpu(const Variant& variant);

DeviceQueue& queue_of(ContextState& context, Device& device);

}  // namespace kiln::runtime
