// kiln::Error as a Python exception.
#include <cstring>

#include "bindings.h"
#include "kiln/error.h"

namespace kiln::python {
namespace {

const char* name_of_kind(Error::Kind kind) {
  switch (kind) {
    case Error::Kind::program: return "program";
    case Error::Kind::argument: return "argument";
    case Error::Kind::assertion: return "assertion";
    case Error::Kind::resource: return "resource";
    default: return "internal";
  }
}

void translate_error(const std::exception_ptr& thrown, void* error_class) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // A message may quote a file that is not UTF-8.
    const nb::bytes message(error.what(), std::strlen(error.what()));
    const nb::handle type = static_cast<PyObject*>(error_class);
    const nb::object raised = type(message.attr("decode")("utf-8", "backslashreplace"));
    raised.attr("kind") = name_of_kind(error.kind());
    PyErr_SetObject(type.ptr(), raised.ptr());
  }
}

}  // namespace

void bind_errors(nb::module_& m) {
  const nb::handle error = PyErr_NewExceptionWithDoc(
      "kiln.Error",
      "Any failure in kiln. `kind` is 'program', 'argument', 'assertion', 'resource' or "
      "'internal'.",
      PyExc_RuntimeError, nullptr);
  if (!error) nb::raise_python_error();
  error.attr("kind") = name_of_kind(Error::Kind::program);
  m.attr("Error") = error;
  nb::register_exception_translator(translate_error, error.ptr());
}

}  // namespace kiln::python
