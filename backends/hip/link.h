#pragma once

#include <string>
#include <string_view>

namespace kiln::hip {

// Turns an object file into an HSACO. Throws if kiln was built without LLD's libraries.
std::string link_code_object(std::string_view object);

}  // namespace kiln::hip
