// Files on named pipes, while a signal without SA_RESTART keeps arriving.
#include <fcntl.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <iterator>
#include <thread>

#include "kiln/compile.h"
#include "runner/npy.h"
#include "support/catch.h"
#include "support/temporary_directory.h"

namespace kiln::test::signals {
namespace {

class Interrupted : public TemporaryDirectory {
 public:
  Interrupted() {
    REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
    struct sigaction handler{};
    handler.sa_handler = [](int) {};
    sigaction(SIGUSR1, &handler, &before_);
  }
  Interrupted(const Interrupted&) = delete;
  Interrupted& operator=(const Interrupted&) = delete;
  ~Interrupted() { sigaction(SIGUSR1, &before_, nullptr); }

  void interrupt() const {
    for (int round = 0; round < 20; ++round) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      pthread_kill(victim_, SIGUSR1);
    }
  }

  // Interrupts the reader while it opens the pipe, and again half way through.
  std::jthread feed(const std::string& bytes) const {
    return std::jthread([this, bytes](const std::stop_token& stop) {
      interrupt();
      const int file = open(pipe.c_str(), O_RDWR);  // which does not wait for a reader
      for (const std::string& half :
           {bytes.substr(0, bytes.size() / 2), bytes.substr(bytes.size() / 2)}) {
        if (::write(file, half.data(), half.size()) < 0) break;
        for (int unread = 1; unread > 0 && !stop.stop_requested(); ioctl(file, FIONREAD, &unread))
          interrupt();
      }
      close(file);
    });
  }

  const std::filesystem::path pipe = path() / "pipe";

 private:
  pthread_t victim_ = pthread_self();
  struct sigaction before_{};
};

TEST_CASE_METHOD(Interrupted, "a signal fails no read and no write") {
  const std::string text = "func @f(%x: f32[N]) -> f32[N] { return %x }";
  const Module module = [&] {
    const std::jthread feeder = feed(text);
    return compile(Program::load(pipe));
  }();
  std::string saved;
  {
    const std::jthread drainer([&] {
      interrupt();
      std::ifstream file(pipe);
      saved.assign(std::istreambuf_iterator<char>(file), {});
    });
    module.save(pipe);
  }
  {
    const std::jthread feeder = feed(saved);
    CHECK(Module::load(pipe).to_bytes() == module.to_bytes());
  }
  runtime::OutputFile array(path() / "x.npy");
  runner::write_npy(array, OwnedTensor(i8, {0, 7}));
  array.commit();
  const std::jthread feeder = feed(read("x.npy"));
  CHECK(runner::read_npy(pipe, i8, "x").shape() == Extents{0, 7});
}

}  // namespace
}  // namespace kiln::test::signals
