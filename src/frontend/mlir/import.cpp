#include "frontend/mlir/import.h"

namespace kiln::mlir {

std::vector<ir::Function> import(std::string_view, const std::string& file_name, Refusals*) {
  throw Error(Error::Kind::program, "this build cannot read MLIR text", {file_name, 1, 1});
}

}  // namespace kiln::mlir
