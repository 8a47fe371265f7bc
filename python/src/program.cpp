// Programs and schedules, from text and from files.
#include "kiln/program.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "gil.h"
#include "kiln/schedule.h"

namespace kiln::python {
namespace {

using Fixed = std::optional<std::map<std::string, ArrayLike>>;
using Sizes = std::optional<std::map<std::string, std::int64_t>>;

// Calls `read` with the options, and without the GIL.
template <class Read>
Program read_program(const Fixed& fixed, const Sizes& sizes, const std::string& seed_input,
                     const Read& read) {
  LoadOptions options{.seed_input = seed_input};
  if (sizes) options.sizes = *sizes;
  std::vector<BorrowedArray> arrays;
  if (fixed) {
    for (const auto& [name, array] : *fixed) {
      arrays.emplace_back(array, name).make_dense();
      options.fixed.emplace(name, arrays.back().view);
    }
  }
  const CompilerSection section;
  return read(options);
}

Program load_program(const std::filesystem::path& path, const Fixed& fixed, const Sizes& sizes,
                     const std::string& seed_input) {
  return read_program(fixed, sizes, seed_input,
                      [&](const LoadOptions& options) { return Program::load(path, options); });
}

Program parse_program(const Annotated<nb::object, "str | bytes">& given, const std::string& name,
                      const Fixed& fixed, const Sizes& sizes, const std::string& seed_input) {
  std::string_view text;
  if (nb::bytes bytes; nb::try_cast(given, bytes)) {
    text = {bytes.c_str(), bytes.size()};
  } else if (!nb::try_cast(given, text)) {
    throw nb::type_error("the text must be a str that UTF-8 can encode, or bytes");
  }
  return read_program(fixed, sizes, seed_input, [&](const LoadOptions& options) {
    return Program::parse(text, name, options);
  });
}

}  // namespace

void bind_program(nb::module_& m) {
  nb::class_<Program>(m, "Program", "Functions before they are compiled. It is immutable.")
      .def_static("join", &Program::join, "programs"_a,
                  "All their functions, which must have different names.")
      .def("function_names", &Program::function_names, "The names of its functions.")
      .def("text", &Program::text, Unlocked(), "The program as kiln text.")
      .def("save", &Program::save, "path"_a, Unlocked(),
           "Writes kiln text, which `load` reads back bit for bit.")
      .def("__repr__", [](const Program& self) {
        return fmt::format("<Program: {}>", fmt::join(self.function_names(), ", "));
      });
  m.def("load", load_program, "path"_a, "fixed"_a = nb::none(), "sizes"_a = nb::none(),
        "seed_input"_a = "",
        "Reads a file of kiln text, MLIR text or ONNX.\n\nFor ONNX, `fixed` makes inputs constant, "
        "`sizes` makes dimensions static, and `seed_input` names a new i64 input that seeds its "
        "random numbers.");
  m.def("parse", parse_program, "text"_a, "file_name"_a = "<text>", "fixed"_a = nb::none(),
        "sizes"_a = nb::none(), "seed_input"_a = "", "`load`, from memory.");

  nb::class_<Schedule>(m, "Schedule", "Choices that overrule kiln's own. See docs/schedules.md.")
      .def(nb::init<>(), "One that overrules nothing.")
      .def_static("parse", &Schedule::parse, "text"_a, "file_name"_a = "<schedule>",
                  "Checks the syntax. Compiling checks that it fits the program.")
      .def_static("load", &Schedule::load, "path"_a, Unlocked(), "`parse`, from a file.")
      .def("save", &Schedule::save, "path"_a, Unlocked(), "Writes its text.")
      .def("text", &Schedule::text, "What `parse` reads.");
}

}  // namespace kiln::python
