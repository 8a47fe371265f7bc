// The entry point of kiln._core.
#include "bindings.h"
#include "gil.h"
#include "kiln/version.h"

NB_MODULE(_core, m) {
  using namespace kiln::python;

  nb::set_leak_warnings(false);  // other libraries keep objects past the interpreter's end
  register_process_hooks();

  // Users meet all of this in `kiln`, so that is the module that reprs and signatures name.
  const nb::object own_name = m.attr("__name__");
  m.attr("__name__") = "kiln";
  m.attr("__version__") = KILN_VERSION;

  // A class comes before the functions that have one of its values as a default.
  for (const auto bind : {bind_errors, bind_types, bind_sites, bind_values, bind_elementwise,
                          bind_builder, bind_loops, bind_control, bind_library, bind_arrays,
                          bind_context, bind_function, bind_module, bind_program, bind_compiler})
    bind(m);
  nb::module_ ops =
      m.def_submodule("ops", "The operators of neural networks. See docs/builder.md.");
  bind_ops(ops);

  m.attr("__name__") = own_name;
}
