// Shows on a terminal that the command is at work.
#pragma once

#include <string>
#include <thread>

namespace kiln::cli {

// While it lives, and once a second has passed, keeps a line such as "compiling m.mlir: 3 s" on
// standard error. It erases the line when it goes, and does nothing unless that is a terminal.
class Progress {
 public:
  explicit Progress(std::string activity);

 private:
  std::jthread ticker_;
};

}  // namespace kiln::cli
