// The threads that calls run on, and the GPUs.
#include <dlfcn.h>
#include <fmt/core.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include "bindings.h"
#include "gil.h"
#include "kiln/device.h"

namespace kiln::python {
namespace {

// libgomp does not survive a fork: in the child it waits for threads that are gone.
bool is_forked = false;

// The OpenMP runtime that some library of this process links.
class OpenMp {
 public:
  // It is never closed, since a context may be the last to use it.
  explicit OpenMp(const std::filesystem::path& library)
      : name_(library), library_(dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
    if (!library_)
      throw Error(Error::Kind::resource, fmt::format("the library '{}' is not loaded", name_));
    find(parallel_, "GOMP_parallel");
    find(thread_number_, "omp_get_thread_num");
    find(team_size_, "omp_get_num_threads");
    find(default_team_size_, "omp_get_max_threads");
  }

  int default_team_size() const { return default_team_size_(); }

  // The team always has `threads`, since libgomp restarts threads when its size changes.
  void run(int threads, int workers, const std::function<void(int)>& work) const {
    auto share = [&] {
      for (int worker = thread_number_(); worker < workers; worker += team_size_()) work(worker);
    };
    parallel_([](void* data) { (*static_cast<decltype(share)*>(data))(); }, &share, threads, 0);
  }

 private:
  template <class Function>
  void find(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(dlsym(library_, symbol));
    if (!function) {
      throw Error(Error::Kind::resource,
                  fmt::format("the library '{}' links no OpenMP: it lacks {}", name_, symbol));
    }
  }

  std::string name_;
  void* library_;
  void (*parallel_)(void (*)(void*), void*, unsigned threads, unsigned flags) = nullptr;
  int (*thread_number_)() = nullptr;
  int (*team_size_)() = nullptr;
  int (*default_team_size_)() = nullptr;
};

Context make_context(std::optional<int> given,
                     const std::optional<std::filesystem::path>& library) {
  if (!library) return given ? Context(*given) : Context();
  const OpenMp openmp(*library);
  const int threads = given.value_or(openmp.default_team_size());
  if (is_forked) return Context(threads);
  return {threads, [openmp, threads](int workers, const std::function<void(int)>& work) {
            if (!is_forked) return openmp.run(threads, workers, work);
            for (int worker = 0; worker < workers; ++worker) work(worker);
          }};
}

}  // namespace

void bind_context(nb::module_& m) {
  pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

  nb::class_<Context>(m, "Context",
                      "The threads and the temporary memory of one call at a time.\n\n"
                      "Without `threads`, it uses the process's shared ones. With `openmp`, the "
                      "path of a library that is loaded, it uses that library's OpenMP threads.")
      .def(
          "__init__",
          [](Context* self, std::optional<int> threads,
             const std::optional<std::filesystem::path>& openmp) {
            new (self) Context(make_context(threads, openmp));
          },
          "threads"_a = nb::none(), "openmp"_a = nb::none())
      .def_prop_ro("threads", &Context::threads, "The most threads that a kernel may use.")
      .def(
          "use_stream",
          [](Context& self, std::uintptr_t stream) {
            self.use_stream(reinterpret_cast<void*>(stream));
          },
          "stream"_a, "Makes calls on a GPU queue their work on this stream, and not wait for it.")
      .def("synchronize", &Context::synchronize, Unlocked(),
           "Waits for the queued calls, and raises the first of their assertions that failed.")
      .def("check_assertions", &Context::check_assertions, Unlocked(),
           "The same, but it does not wait if none of those calls can fail.")
      .def("release_memory", &Context::release_memory, Unlocked(),
           "Gives back the temporary memory.");
  m.def("release_memory", &release_memory, Unlocked(),
        "Gives back the temporary memory of this thread's calls that had no context.");

  nb::class_<DeviceInfo>(m, "Device", "A GPU of this machine.")
      .def_ro("target", &DeviceInfo::target, "The target that suits it best.")
      .def_ro("index", &DeviceInfo::index, "Its vendor's number for it.")
      .def_ro("name", &DeviceInfo::name)
      .def_ro("memory_bytes", &DeviceInfo::memory_bytes)
      .def("__repr__", [](const DeviceInfo& self) {
        return fmt::format("<Device {} {}: {}>", self.target, self.index, self.name);
      });
  m.def("devices", &devices, Unlocked(), "The GPUs of every vendor whose driver works here.");
}

}  // namespace kiln::python
