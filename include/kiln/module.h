// Compiled functions, and how to call them.
#pragma once

#include <cstdint>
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

namespace runtime {
struct Access;
struct Binder;
struct Binding;
struct ContextState;
struct Entry;
}  // namespace runtime

struct Signature {
  struct Axis {
    std::optional<std::int64_t> size;  // none if it is set at the call
    std::string text;                  // such as "4096", "rows" or "2*rows + 1"
  };
  struct Tensor {
    std::string name;
    DType type = f32;
    std::vector<Axis> shape;
    // For an output that is updated in place: the position of the input whose memory it must be.
    std::optional<std::size_t> alias = std::nullopt;
  };

  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

// The threads and the temporary memory of calls. It keeps both between calls, so that a warm call
// allocates nothing, and serves one call at a time.
class Context {
 public:
  // Uses the process's shared threads: one for each CPU that the process may use.
  Context();
  // Uses the calling thread and up to `threads - 1` threads of its own.
  explicit Context(int threads);

  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  int threads() const;

 private:
  friend struct runtime::Access;
  std::unique_ptr<runtime::ContextState> state_;
};

// The views of one call: a braced list, or a vector, array or span of them.
template <class T>
class ViewList : public std::span<const T> {
 public:
  ViewList() = default;
  ViewList(std::initializer_list<T> views) : std::span<const T>(views.begin(), views.size()) {}

  template <std::convertible_to<std::span<const T>> Range>
  ViewList(const Range& views) : std::span<const T>(views) {}
};

// One function of a module. Cheap to copy, and keeps its code and its weights alive.
class CompiledFunction {
 public:
  const std::string& name() const;

  // Before `Module::bind` the inputs include the weights, and after it they do not.
  const Signature& signature() const;

  // The shapes that the outputs must have for these inputs, which are checked as in a call.
  std::vector<Extents> result_shapes(ViewList<ConstView> inputs) const;

  // Computes `outputs` from `inputs`. An output may overlap no other argument, except the input
  // that it aliases. Without a context, the call uses one that belongs to the calling thread.
  void operator()(ViewList<ConstView> inputs, ViewList<View> outputs) const;
  void operator()(ViewList<ConstView> inputs, ViewList<View> outputs, Context& context) const;

 private:
  friend struct runtime::Access;
  CompiledFunction() = default;

  std::shared_ptr<const runtime::Entry> entry_;
  std::shared_ptr<const runtime::Binding> binding_;  // null if it has no weights
};

struct Weight {
  std::string name;
  ConstView view;
};

// The result of compiling. Immutable, cheap to copy, and callable from many threads at once.
class Module {
 public:
  std::vector<std::string> function_names() const;
  CompiledFunction function(std::string_view name) const;

  // A module that shares this one's code, and whose functions take only the inputs that are not in
  // `CompileOptions::weights`. It holds all that it needs of the weights, so they may be freed.
  Module bind(const std::vector<Weight>& weights) const;
  Module bind(const std::vector<Weight>& weights, Context& context) const;

 private:
  friend struct runtime::Access;
  Module() = default;

  std::vector<CompiledFunction> functions_;
  std::shared_ptr<const runtime::Binder> binder_;
};

}  // namespace kiln
