// Compiled functions, and how to load and call them. None of this needs the compiler.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/dtype.h"
#include "kiln/view.h"

namespace kiln {

namespace runtime {  // not for users
struct Access;
struct ContextState;
struct FunctionState;
struct ModuleState;
}  // namespace runtime

struct Signature {
  struct Axis {
    std::optional<std::int64_t> size;  // none if it is set at the call
    std::string text;                  // such as "4096", "rows" or "2*rows + 1"
    bool is_computed = false;          // of an output: only running the call finds it
  };
  struct Parameter {
    std::string name;
    DType type = f32;
    std::vector<Axis> shape;
    bool is_strided = false;  // whether it may be a view that is not dense
    // For an output that is updated in place: the position of the input whose memory it must be.
    std::optional<std::size_t> alias = std::nullopt;
    bool is_unsigned = false;  // how to show its integers; a view of them has no sign
  };

  std::vector<Parameter> inputs;
  std::vector<Parameter> outputs;
};

// A dense tensor with memory of its own, which its copies share.
class OwnedTensor {
 public:
  // Uninitialized, and aligned to 64 bytes.
  OwnedTensor(DType type, const Extents& shape);

  DType type() const { return type_; }
  const Extents& shape() const { return shape_; }
  std::byte* data() const { return data_.get(); }
  std::int64_t bytes() const { return shape_.count() * size_of(type_); }
  View view() const { return {data(), type_, shape_, shape_.count()}; }

  // Whether it is a result that its signature calls unsigned.
  bool is_unsigned() const { return is_unsigned_; }

 private:
  friend struct runtime::Access;
  OwnedTensor(DType type, const Extents& shape, std::string_view purpose);

  DType type_;
  bool is_unsigned_ = false;
  Extents shape_;
  std::shared_ptr<std::byte> data_;
};

// What one call did.
struct Profile {
  // What the GPU simulator counts.
  struct Traffic {
    std::int64_t requested_bytes = 0;    // of global memory, by loads and stores
    std::int64_t transaction_bytes = 0;  // the same, in whole sectors of 32 bytes
    std::int64_t uncached_bytes = 0;     // the sectors that a small cache would not have held
    std::int64_t shared_accesses = 0;    // the cycles that shared memory needs at the least
    std::int64_t bank_conflicts = 0;     // the cycles that it needs beyond those
  };

  struct Kernel {
    std::string_view description;  // lives as long as the function
    double seconds = 0;
    std::int64_t bytes = 0;  // this and `flops` are the compiler's estimates; both 0 if it has none
    std::int64_t flops = 0;
    int workers = 0;
    std::optional<Traffic> traffic = std::nullopt;
    std::string_view name = {};  // its symbol; lives as long as the function
  };

  std::vector<Kernel> kernels;  // those that were launched
  std::int64_t workspace_bytes = 0;
};

// Calls `work` once with each number in [0, workers), and returns when all have returned. They may
// run on any threads, together or one after another. `work` does not throw.
using ParallelFor = std::function<void(int workers, const std::function<void(int)>& work)>;

// The threads and the temporary memory of calls. It keeps both between calls, so that a warm call
// allocates nothing, and serves one call at a time. Beyond 64 MiB on the host, it keeps only the
// pages that two of its last 64 calls have needed.
//
// Workers start when they are first needed, with the caller's affinity mask. They spin for about
// 0.2 ms after a kernel, and then sleep. The child of a `fork` starts workers of its own.
class Context {
 public:
  // Uses the process's shared threads: one for each CPU in the affinity mask of the thread that
  // first uses them, or the cgroup's quota if that is less.
  Context();
  // Uses the calling thread and up to `threads - 1` threads of its own.
  explicit Context(int threads);
  // Starts no thread, and asks `parallel_for` for up to `threads` workers at a time.
  Context(int threads, ParallelFor parallel_for);

  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  int threads() const;

  // Makes calls keep their temporaries in `memory`, and fail if that is too small. It needs no
  // alignment, and is free between calls. A null pointer goes back to the context's own.
  void use_workspace(std::span<std::byte> memory);

  // Makes calls on a GPU queue their work on `stream`, a `CUstream` or a `hipStream_t`, and return
  // without waiting for it unless they have to copy host memory. Null is the default stream.
  void use_stream(void* stream);

  // Waits for the calls that are queued, and throws the first of their assertions that failed.
  void synchronize();

  // The same, but it does not wait if none of those calls has an assertion or a check of indices.
  void check_assertions();

  // Gives back the temporary memory, except what a captured graph uses. It also frees whatever GPU
  // memory kiln has finished with, for which it waits for that GPU.
  void release_memory();

 private:
  friend struct runtime::Access;
  std::unique_ptr<runtime::ContextState> state_;
};

// The same, for the context that this thread's calls use when they are given none.
void release_memory();

// The views of one call: a braced list, or a vector, array or span of them.
template <class T>
class ViewList : public std::span<const T> {
 public:
  ViewList() = default;
  ViewList(std::initializer_list<T> views) : std::span<const T>(views.begin(), views.size()) {}

  template <std::convertible_to<std::span<const T>> Range>
  ViewList(const Range& views) : std::span<const T>(views) {}
};

// Gives the memory for one output of a call, once its shape is known.
using OutputAllocator = std::function<View(std::size_t output, DType type, const Extents& shape)>;

// One function of a module. Cheap to copy, and keeps its code and its weights alive.
class CompiledFunction {
 public:
  // A move is a copy, so none is ever empty.
  CompiledFunction(const CompiledFunction&) = default;
  CompiledFunction& operator=(const CompiledFunction&) = default;

  const std::string& name() const;

  // Before `Module::bind` the inputs include the weights, and after it they do not.
  const Signature& signature() const;

  // The shapes that the outputs must have for these inputs, which are checked as in a call. Throws
  // if the size of an axis `is_computed`.
  std::vector<Extents> result_shapes(ViewList<ConstView> inputs) const;

  // The memory that `Context::use_workspace` needs for a call with these inputs on that context.
  std::int64_t workspace_bytes(ViewList<ConstView> inputs, const Context& context) const;

  // Computes `outputs` from `inputs`. An output may overlap no other argument, except the input
  // that it aliases. Before any kernel runs, it checks that, the arguments' number, types,
  // alignment and strides, and all that the program implies about their sizes. Without a context,
  // the call uses one that belongs to the calling thread.
  void operator()(ViewList<ConstView> inputs, ViewList<View> outputs) const;
  void operator()(ViewList<ConstView> inputs, ViewList<View> outputs, Context& context) const;

  // The same, and times each kernel.
  void operator()(ViewList<ConstView> inputs, ViewList<View> outputs, Context& context,
                  Profile& profile) const;

  // The same, into outputs that it allocates. One that aliases an input starts as a copy of it.
  [[nodiscard]] std::vector<OwnedTensor> operator()(ViewList<ConstView> inputs) const;
  [[nodiscard]] std::vector<OwnedTensor> operator()(ViewList<ConstView> inputs,
                                                    Context& context) const;

  // The same, into what `allocate` gives for each output in turn.
  void call_allocating(ViewList<ConstView> inputs, const OutputAllocator& allocate) const;
  void call_allocating(ViewList<ConstView> inputs, const OutputAllocator& allocate,
                       Context& context) const;

 private:
  friend struct runtime::Access;
  explicit CompiledFunction(runtime::FunctionState state);

  std::shared_ptr<const runtime::FunctionState> state_;
};

struct Weight {
  std::string name;
  ConstView view;
};

// The result of compiling. Immutable, cheap to copy, and callable from many threads at once.
class Module {
 public:
  // A move is a copy, so none is ever empty.
  Module(const Module&) = default;
  Module& operator=(const Module&) = default;

  // Loads the best of a saved module's variants that this machine can run. A module is native
  // code: trust it as you would a shared library. `bytes` may be freed afterwards.
  static Module load(const std::filesystem::path& file);
  static Module from_bytes(std::span<const std::byte> bytes);

  // Every variant. The file appears whole or not at all. What `bind` returns cannot be saved.
  void save(const std::filesystem::path& file) const;
  std::vector<std::byte> to_bytes() const;

  // The target of the variant that was loaded, such as "cpu:x86-64-v3".
  const std::string& target() const;

  std::vector<std::string> function_names() const;
  CompiledFunction function(std::string_view name) const;

  // A module that shares this one's code, and whose functions take only the inputs that are not in
  // `CompileOptions::weights`. It holds all that it needs of the weights, so they may be freed.
  // It checks the weights' dimensions against each other, and each call checks its inputs against
  // them. An assertion on weights fails in the call.
  Module bind(const std::vector<Weight>& weights) const;
  Module bind(const std::vector<Weight>& weights, Context& context) const;

  // Appends the names and addresses of the CPU's kernels to /tmp/perf-<process id>.map, where
  // Linux's `perf` looks for them. kiln never deletes that file, so `perf` may show the names of a
  // freed module whose addresses this one took.
  void write_perf_map() const;

 private:
  friend struct runtime::Access;
  explicit Module(runtime::ModuleState state);

  std::shared_ptr<const runtime::ModuleState> state_;
};

}  // namespace kiln
