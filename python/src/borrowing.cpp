// Reads Python's arrays where they lie.
#include <fmt/core.h>

#include <cstring>

#include "arrays.h"
#include "frontend/builder/node.h"
#include "gil.h"
#include "kiln/dlpack.h"
#include "numpy_types.h"
#include "operands.h"
#include "runtime/view.h"

namespace kiln::python {
namespace {

View view_of(const nb::ndarray<nb::ro>& array) {
  const nb::dlpack::dtype type = array.dtype();
  return from_dlpack({.data = array.data_handle(),
                      .device = {static_cast<DLDeviceType>(array.device_type()), array.device_id()},
                      .ndim = static_cast<int>(array.ndim()),
                      .dtype = {type.code, type.bits, type.lanes},
                      .shape = const_cast<std::int64_t*>(array.shape_ptr()),
                      .strides = const_cast<std::int64_t*>(array.stride_ptr()),
                      .byte_offset = array.byte_offset()});
}

}  // namespace

BorrowedArray::BorrowedArray(nb::handle object, std::string_view name) : name_(name) {
  if (!borrow_own(object)) borrow_foreign(object);
}

BorrowedArray::BorrowedArray(nb::handle object, std::string_view name, DType type, bool is_unsigned)
    : name_(name) {
  if (borrow_own(object)) return;
  const bool is_plain = PyLong_Check(object.ptr()) || PyFloat_Check(object.ptr());
  const std::optional<Operand> number =
      is_plain || !nb::hasattr(object, "__dlpack__") ? number_from(object) : std::nullopt;
  if (!number) {
    borrow_foreign(object);
    return;
  }
  view = copy_.emplace(type, Extents()).view();
  is_writable_ = false;
  try {
    const std::string what = fmt::format("'{}'", name);
    const frontend::Call call(what, Caller());
    const std::uint64_t bits = frontend::number_as(*number, type, is_unsigned).bits;
    std::memcpy(view.data(), &bits, size_of(type));
  } catch (const Error& error) {
    throw Error(Error::Kind::argument, error.what());
  }
}

bool BorrowedArray::borrow_own(nb::handle object) {
  static const nb::handle view_class = nb::type<View>();
  static const nb::handle array_class = nb::type<OwnedTensor>();
  if (object.type().is(view_class)) {
    view = nb::cast<const View&>(object);
  } else if (object.type().is(array_class)) {
    view = nb::cast<const OwnedTensor&>(object).view();
    owner_ = nb::borrow(object);
  } else {
    return false;
  }
  return true;
}

void BorrowedArray::borrow_foreign(nb::handle object) {
  owner_ = nb::borrow(object);
  // DLPack cannot say that a PyTorch tensor has a gradient, or a negation still to be done.
  if (nb::hasattr(object, "resolve_neg")) {
    if (nb::bool_(object.attr("requires_grad"))) owner_ = owner_.attr("detach")();
    if (nb::bool_(object.attr("is_neg")())) {
      owner_ = owner_.attr("resolve_neg")();
      is_writable_ = false;
    }
  }
  if (!borrow_dlpack(owner_)) {
    // NumPy does not export the types of ml_dtypes, but it does export their bits.
    const std::optional<DType> type = extension_type_of(object);
    if (!type || !borrow_dlpack(object.attr("view")(size_of(*type) == 1 ? "u1" : "u2"))) {
      const std::string message =
          fmt::format("'{}' must be an array that DLPack can share, but is a {}{}", name_,
                      nb::inst_name(object).c_str(),
                      nb::hasattr(object, "dtype")
                          ? fmt::format(" of {}", nb::str(nb::object(object.attr("dtype"))).c_str())
                          : "");
      throw nb::type_error(message.c_str());
    }
    view = View(view.data(), *type, view.shape()).with_strides(view.strides());
  }
  if (!view.data() && view.shape().count() != 0) fail("has no memory");
  if (reinterpret_cast<std::uintptr_t>(view.data()) % size_of(view.type()) != 0) copy();
}

bool BorrowedArray::borrow_dlpack(nb::handle object) {
  if (nb::ndarray<> writable; nb::try_cast(object, writable, false)) {
    foreign_ = nb::ndarray<nb::ro>(writable);
  } else if (nb::try_cast(object, foreign_, false)) {
    is_writable_ = false;
  }
  if (!foreign_.is_valid()) return false;
  view = view_of(foreign_);
  return true;
}

void BorrowedArray::make_dense() {
  if (!view.is_dense()) copy();
}

void BorrowedArray::copy() {
  if (view.is_on_device()) fail("is on a GPU, so it must be dense");
  const WithoutGil unlocked;
  copy_ = runtime::dense_copy(view, name_);
  view = copy_->view();
  is_writable_ = false;
}

void BorrowedArray::require_writable() const {
  if (!is_writable_ || !view.is_dense())
    fail("is written to, so it must be a dense, writable array");
}

void BorrowedArray::fail(std::string_view problem) const {
  throw Error(Error::Kind::argument, fmt::format("'{}' {}", name_, problem));
}

}  // namespace kiln::python
