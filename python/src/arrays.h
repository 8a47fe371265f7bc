// Python's arrays as views, and kiln's results as Python's arrays.
#pragma once

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <map>
#include <optional>
#include <string_view>

#include "bindings.h"
#include "kiln/module.h"

namespace kiln::python {

using ArrayLike = Annotated<nb::object, "kiln.ArrayLike">;
using InputLike = Annotated<nb::object, "kiln.ArrayLike | float">;
using NamedArrays = std::map<std::string, InputLike>;
using ShapeTuple = Annotated<nb::tuple, "tuple[int, ...]">;

ShapeTuple tuple_of(const Extents& shape);

// The memory of an argument, which it keeps alive. `name` is for errors, and must outlive it.
class BorrowedArray {
 public:
  // Anything that speaks DLPack, or a `kiln.View`.
  BorrowedArray(nb::handle object, std::string_view name);

  // The same, or a plain number, which becomes a scalar of `type`.
  BorrowedArray(nb::handle object, std::string_view name, DType type, bool is_unsigned);

  // Each copies the elements, if it has to.
  void make_dense();
  void copy();

  // Throws unless a call can write to the object's own memory.
  void require_writable() const;

  View view{nullptr, f32, {}};

 private:
  bool borrow_own(nb::handle object);
  void borrow_foreign(nb::handle object);
  bool borrow_dlpack(nb::handle object);
  [[noreturn]] void fail(std::string_view problem) const;

  std::string_view name_;
  nb::object owner_;
  nb::ndarray<nb::ro> foreign_;
  std::optional<OwnedTensor> copy_;
  bool is_writable_ = true;
};

}  // namespace kiln::python
