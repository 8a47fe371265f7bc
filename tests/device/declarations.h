// Compares kiln's declaration of a vendor's function with the vendor's own.
#pragma once

#include <type_traits>

#include "runtime/vendor_device.h"
#include "support/catch.h"

namespace kiln::test {

// Whether a value is passed in the same way, and so is any that it points at and kiln knows of.
template <class Ours, class Theirs>
constexpr bool is_passed_alike() {
  using Target = std::remove_pointer_t<Ours>;
  if constexpr (std::is_pointer_v<Ours> && !std::is_void_v<Target>) {
    return std::is_pointer_v<Theirs> && is_passed_alike<Target, std::remove_pointer_t<Theirs>>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <class... Ours, class Status, class... Theirs>
constexpr bool is_declared_alike(const runtime::DriverCall<Ours...>& /*ours*/,
                                 Status (* /*theirs*/)(Theirs...)) {
  return sizeof(Status) == sizeof(int) && (is_passed_alike<Ours, Theirs>() && ...);
}

}  // namespace kiln::test

#define KILN_SPELLING(name) #name

// The header's macros add any suffix to `function`.
#define KILN_CHECK_CALL(call, function)                       \
  CHECK(std::string((call).name) == KILN_SPELLING(function)); \
  CHECK(kiln::test::is_declared_alike(call, static_cast<decltype(&(function))>(nullptr)))
