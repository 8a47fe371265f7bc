// Runs AMX instructions in software, on a processor that refuses them.
#pragma once

#include <csignal>

namespace kiln::test {

// While it lives, the calling thread's illegal instructions go to the model.
class AmxModel {
 public:
  AmxModel();
  AmxModel(const AmxModel&) = delete;
  AmxModel& operator=(const AmxModel&) = delete;
  ~AmxModel();

  static int products();  // instructions so far
  static bool is_released();

 private:
  struct sigaction before_ = {};
};

}  // namespace kiln::test
