// Tensors from and to other libraries, with no copy. This header alone needs DLPack's, of version
// 0.6 or later, so kiln.h leaves it out.
#pragma once

#include <dlpack/dlpack.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "kiln/module.h"

namespace kiln {
namespace detail {

// Older versions of DLPack have no names for the codes from 6 on.
constexpr std::uint8_t dlpack_code(DType type) {
  switch (type) {
    case i1: return 6;
    case bf16: return kDLBfloat;
    case f8E4M3FN: return 10;
    case f8E4M3FNUZ: return 11;
    case f8E5M2: return 12;
    case f8E5M2FNUZ: return 13;
    default: return is_float(type) ? kDLFloat : kDLInt;
  }
}

inline DType dlpack_type(DLDataType given) {
  const int code = given.code == kDLUInt ? static_cast<int>(kDLInt) : given.code;
  for (int number = 0; number <= static_cast<int>(f8E5M2FNUZ); ++number) {
    const auto type = static_cast<DType>(number);
    if (code == dlpack_code(type) && given.bits == 8 * size_of(type) && given.lanes == 1)
      return type;
  }
  throw Error(Error::Kind::argument, "kiln has no type for DLPack's code " +
                                         std::to_string(given.code) + " with " +
                                         std::to_string(given.bits) + " bits and " +
                                         std::to_string(given.lanes) + " lanes");
}

}  // namespace detail

// A view of the tensor's memory, which stays its owner's. Unsigned integers become signless, and
// 8-bit booleans i1.
inline View from_dlpack(const DLTensor& tensor) {
  if (tensor.ndim < 0 || tensor.ndim > Extents::kMaxRank) {
    throw Error(Error::Kind::argument, "a DLPack tensor has rank " + std::to_string(tensor.ndim) +
                                           ", but a tensor has at most 8 axes");
  }
  View view(tensor.data ? static_cast<std::byte*>(tensor.data) + tensor.byte_offset : nullptr,
            detail::dlpack_type(tensor.dtype), std::span(tensor.shape, tensor.ndim));
  if (tensor.strides) view = view.with_strides(std::span(tensor.strides, tensor.ndim));
  switch (tensor.device.device_type) {
    case kDLCPU:
    case kDLCUDAHost:
    case kDLROCMHost: return view;
    case kDLCUDA: return view.on_device({"cuda", tensor.device.device_id});
    case kDLCUDAManaged: return view.on_device({"cuda"});  // every GPU can reach it
    case kDLROCM: return view.on_device({"hip", tensor.device.device_id});
    default:
      throw Error(Error::Kind::argument, "kiln cannot reach the memory of DLPack's device type " +
                                             std::to_string(tensor.device.device_type));
  }
}

// Shares the tensor's memory until the receiver calls `deleter`. From DLPack 1.0 on, `Managed` may
// be `DLManagedTensorVersioned`.
template <class Managed = DLManagedTensor>
[[nodiscard]] Managed* to_dlpack(const OwnedTensor& tensor) {
  struct Owner {
    OwnedTensor tensor;
    std::int64_t shape[Extents::kMaxRank];
    std::int64_t strides[Extents::kMaxRank];
    Managed managed;
  };
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the device is set below
  auto* const owner = new Owner{tensor, {}, {}, {}};
  std::ranges::copy(tensor.shape(), owner->shape);
  std::ranges::copy(tensor.view().strides(), owner->strides);
  Managed& managed = owner->managed;
  managed.dl_tensor = {.data = tensor.data(),
                       .device = {kDLCPU, 0},
                       .ndim = tensor.shape().rank(),
                       .dtype = {detail::dlpack_code(tensor.type()),
                                 static_cast<std::uint8_t>(8 * size_of(tensor.type())), 1},
                       .shape = owner->shape,
                       .strides = owner->strides,
                       .byte_offset = 0};
  if (tensor.is_unsigned()) managed.dl_tensor.dtype.code = kDLUInt;
  managed.manager_ctx = owner;
  managed.deleter = [](Managed* self) { delete static_cast<Owner*>(self->manager_ctx); };
#ifdef DLPACK_MAJOR_VERSION
  if constexpr (requires { managed.version; })
    managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
#endif
  return &managed;
}

}  // namespace kiln
