// Compiling, checking and tuning.
#include <fmt/core.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "driver/emit.h"
#include "gil.h"
#include "kiln/check.h"
#include "kiln/tune.h"

namespace kiln::python {
namespace {

using Names = std::vector<std::string>;
using UnitAxes = std::map<std::string, std::optional<int>>;
using Strided = std::variant<Names, UnitAxes>;

std::vector<StridedInput> strided_inputs(const Strided& strided) {
  std::vector<StridedInput> inputs;
  if (const auto* names = std::get_if<Names>(&strided)) {
    for (const std::string& name : *names) inputs.push_back({name});
  } else {
    for (const auto& [name, axis] : std::get<UnitAxes>(strided)) inputs.push_back({name, axis});
  }
  return inputs;
}

// `function` takes the program, `Own...`, which `names` name, and then the options.
template <class... Own, class Function, class... OwnNames>
void define_compiling(nb::module_& m, const char* name, const char* doc, Function function,
                      const OwnNames&... names) {
  m.def(
      name,
      [function](const Program& program, const Own&... own, const std::string& target,
                 bool strict_fp, const std::string& entry, const Names& weights,
                 const Strided& strided, bool data_tiling,
                 const std::optional<std::filesystem::path>& cache,
                 const std::optional<Schedule>& schedule, bool winograd, bool tf32, bool fast_fp8,
                 const std::optional<std::filesystem::path>& ptxas) {
        return function(program, own...,
                        {.target = target,
                         .strict_fp = strict_fp,
                         .entry = entry,
                         .weights = weights,
                         .strided = strided_inputs(strided),
                         .data_tiling = data_tiling,
                         .cache = cache.value_or(""),
                         .schedule = schedule.value_or(Schedule()),
                         .winograd = winograd,
                         .tf32 = tf32,
                         .fast_fp8 = fast_fp8,
                         .ptxas = ptxas.value_or("")});
      },
      "program"_a, names..., "target"_a = "cpu", "strict_fp"_a = false, "entry"_a = "",
      "weights"_a = nb::tuple(), "strided"_a = nb::tuple(), "data_tiling"_a = true,
      "cache"_a = nb::none(), "schedule"_a = nb::none(), "winograd"_a = true, "tf32"_a = false,
      "fast_fp8"_a = false, "ptxas"_a = nb::none(), doc);
}

// Dense inputs for a function that is not compiled yet.
struct SampleInputs {
  SampleInputs(const Program& program, const std::string& entry,
               const std::vector<InputLike>& given)
      : function(driver::select_function(program, entry)) {
    if (given.size() != function.parameters.size()) {
      throw Error(Error::Kind::argument,
                  fmt::format("{}: expected {} inputs, but got {}", function.name,
                              function.parameters.size(), given.size()));
    }
    for (const ir::Val parameter : function.parameters) {
      BorrowedArray& array = arrays.emplace_back(given[views.size()], parameter->name,
                                                 parameter->element(), parameter->is_unsigned);
      array.make_dense();
      views.emplace_back(array.view);
    }
  }

  ir::Function function;
  std::vector<BorrowedArray> arrays;
  std::vector<ConstView> views;
};

CheckReport check_program(const Program& program,
                          const std::optional<std::vector<InputLike>>& given,
                          const std::string& target, bool strict_fp, const std::string& entry,
                          const std::string& start,
                          const std::optional<std::map<std::string, std::int64_t>>& dims,
                          bool full_size, const std::optional<Schedule>& schedule) {
  CheckOptions options{
      target, strict_fp, entry, start, {}, full_size, schedule.value_or(Schedule())};
  if (dims) options.dims = *dims;
  std::optional<SampleInputs> inputs;
  if (given) inputs.emplace(program, entry, *given);
  const CompilerSection section;
  return inputs ? check(program, inputs->views, options) : check_randomly(program, options);
}

using Progress =
    std::optional<Annotated<nb::callable, "collections.abc.Callable[[kiln.Tuning], bool | None]">>;

Tuning tune_program(const Program& program, const std::vector<InputLike>& given, double seconds,
                    std::optional<int> threads, const Progress& progress,
                    const CompileOptions& options) {
  const SampleInputs inputs(program, options.entry, given);
  CompilerSection section;
  const auto goes_on = [&](const Tuning& state) {
    bool is_wanted = true;
    section.run_python([&] {
      if (PyErr_CheckSignals() != 0) nb::raise_python_error();
      if (!progress) return;
      const nb::object answer = (*progress)(nb::cast(state, nb::rv_policy::copy));
      is_wanted = answer.is_none() || nb::bool_(answer);
    });
    return is_wanted;
  };
  return tune(program, inputs.views, {options, seconds, threads.value_or(0), goes_on});
}

template <class Return, class... Parameters>
auto in_section(Return (*function)(Parameters...)) {
  return [function](Parameters... arguments) {
    const CompilerSection section;
    return function(arguments...);
  };
}

void bind_check(nb::module_& m) {
  nb::class_<Reproducer>(m, "Reproducer", "A small program and inputs that a stage gets wrong.")
      .def_ro("stage", &Reproducer::stage, "A pass, or 'codegen'.")
      .def_ro("source", &Reproducer::source, "As kiln text.")
      .def_ro("before", &Reproducer::before, "The same, as that stage received it.")
      .def_ro("inputs", &Reproducer::inputs);
  nb::class_<CheckReport>(m, "CheckReport", "What `check` found.")
      .def_ro("passed", &CheckReport::passed)
      .def_ro("text", &CheckReport::text, "For a person. Its layout may change.")
      .def_ro("reproducer", &CheckReport::reproducer, "None unless a stage is wrong.")
      .def("__bool__", [](const CheckReport& self) { return self.passed; })
      .def("__str__", [](const CheckReport& self) { return self.text; });
  m.def("check", check_program, "program"_a, "inputs"_a = nb::none(), "target"_a = "cpu",
        "strict_fp"_a = false, "entry"_a = "", "start"_a = "", "dims"_a = nb::none(),
        "full_size"_a = false, "schedule"_a = nb::none(),
        "Compares the program's results after each pass, from `start` on, and when compiled.\n\n"
        "Without `inputs` it draws random ones, whose dimensions `dims` may set.");
}

void bind_tune(nb::module_& m) {
  nb::class_<Tuning>(m, "Tuning", "The state of a search.")
      .def_ro("schedule", &Tuning::schedule, "The best so far.")
      .def_ro("untuned_seconds", &Tuning::untuned_seconds, "Of a call with kiln's own schedule.")
      .def_ro("tuned_seconds", &Tuning::tuned_seconds, "Of a call with this one.")
      .def_ro("candidates", &Tuning::candidates)
      .def_ro("mismatches", &Tuning::mismatches, "Candidates whose results differed.")
      .def_ro("elapsed_seconds", &Tuning::elapsed_seconds);
  define_compiling<std::vector<InputLike>, double, std::optional<int>, Progress>(
      m, "tune",
      "Searches for a quicker schedule, by timing calls on `inputs`, weights included.\n\n"
      "`progress` is called before each candidate, and ends the search by returning False. "
      "Compile with the same options to use the schedule.",
      tune_program, "inputs"_a, "seconds"_a = 30.0, "threads"_a = nb::none(),
      "progress"_a = nb::none());
}

}  // namespace

void bind_compiler(nb::module_& m) {
  define_compiling(m, "compile",
                   "Compiles for `target`. docs/calling.md describes the options.\n\n`strided` "
                   "names the inputs to read with any strides, or maps each to None or to an axis "
                   "whose stride is 1.",
                   in_section(compile));
  define_compiling<std::filesystem::path>(
      m, "compile_to_file",
      "Compiles to a saved module, which this machine need not be able to run.",
      in_section(compile_to_file), "path"_a);
  define_compiling(m, "schedule_of", "Every choice that compiling with these options makes.",
                   in_section(schedule_of));
  bind_check(m);
  bind_tune(m);
}

}  // namespace kiln::python
