// Makes the builder blame the user's Python, and not these bindings.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "bindings.h"
#include "frontend/builder/call.h"

namespace kiln::python {

struct Site;

// A call into the builder from the line of Python that is running, or from the innermost `located`.
class PythonCall {
 public:
  explicit PythonCall(const char* name);

 private:
  std::shared_ptr<const Site> located_;
  frontend::Call call_;
};

template <class Return, class... Parameters>
auto in_call_of(const char* name, const std::function<Return(Parameters...)>& function) {
  using List = std::tuple<Parameters...>;
  constexpr bool kTakesCaller = (std::is_same_v<Parameters, Caller> || ...);
  return [&]<std::size_t... N>(std::index_sequence<N...>) {
    return [name, function](std::tuple_element_t<N, List>... arguments) -> Return {
      const PythonCall call(name);
      if constexpr (kTakesCaller) {
        return function(arguments..., Caller());
      } else {
        return function(arguments...);
      }
    };
  }(std::make_index_sequence<sizeof...(Parameters) - kTakesCaller>());
}

// `function`, run in a `PythonCall`. Python does not see its last parameter if that is a `Caller`.
template <class Function>
auto in_call(const char* name, Function function) {
  return in_call_of(name, std::function(std::move(function)));
}

// Adds such a function to a module or a class.
template <class Scope, class Function, class... Extras>
void define(Scope& scope, const char* name, Function function, const Extras&... extras) {
  scope.def(name, in_call(name, std::move(function)), extras...);
}

}  // namespace kiln::python
