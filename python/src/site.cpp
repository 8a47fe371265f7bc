#include "site.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <set>
#include <string_view>
#include <vector>

namespace kiln::python {

struct Site {
  std::string name;
  const std::string* file;
  int line;
};

namespace {

thread_local std::vector<std::shared_ptr<const Site>> open_sites;

// Values point to the name of their file, and may live for as long as the process.
const std::string& lasting_name(std::string_view file) {
  static auto& names = *new std::set<std::string, std::less<>>;
  const auto found = names.find(file);
  return found != names.end() ? *found : *names.emplace(file).first;
}

frontend::Call open_call(const char* name, const Site* located) {
  if (located) return {located->name, *located->file, located->line};
  PyFrameObject* const frame = PyEval_GetFrame();
  if (!frame) return {name, lasting_name(""), 0};
  PyCodeObject* const code = PyFrame_GetCode(frame);
  const nb::object owner = nb::steal(reinterpret_cast<PyObject*>(code));
  std::string_view file = "<python>";  // if its name is not UTF-8
  nb::try_cast(nb::handle(code->co_filename), file);
  return {name, lasting_name(file), PyFrame_GetLineNumber(frame)};
}

struct Located {
  Located(std::string name, std::string_view file, int line)
      : site(std::make_shared<const Site>(Site{std::move(name), &lasting_name(file), line})) {}

  void enter() const { open_sites.push_back(site); }

  // Generators may leave their blocks in any order.
  void exit(const nb::args&) const {
    const auto found = std::find(open_sites.rbegin(), open_sites.rend(), site);
    if (found != open_sites.rend()) open_sites.erase(std::next(found).base());
  }

  std::shared_ptr<const Site> site;
};

}  // namespace

PythonCall::PythonCall(const char* name)
    : located_(open_sites.empty() ? nullptr : open_sites.back()),
      call_(open_call(name, located_.get())) {}

void bind_sites(nb::module_& m) {
  nb::class_<Located>(m, "located",
                      "In a `with`, makes all that this thread builds, lambdas included, count as "
                      "one call of `name` at that place. The innermost counts.")
      .def(nb::init<std::string, std::string_view, int>(), "name"_a, "file"_a, "line"_a)
      .def("__enter__", &Located::enter)
      .def("__exit__", &Located::exit, nb::sig("def __exit__(self, *args: object) -> None"));
}

}  // namespace kiln::python
