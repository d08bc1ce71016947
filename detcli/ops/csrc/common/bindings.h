// Lets a kernel take a DLPack capsule as an `Array`. No PyTorch header is involved.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "common/array.h"

namespace nanobind::detail {

template <>
struct type_caster<detcli::Array> {
  NB_TYPE_CASTER(detcli::Array, const_name("Array"))

  // The caller keeps the tensor alive, so only its address and layout are taken.
  template <class Flags>
  bool from_python(handle source, Flags, cleanup_list*) noexcept {
    ndarray<> array;
    if (!try_cast(source, array, false) || array.ndim() > detcli::Array::kMaxDims) return false;
    value = {array.data(), dtype_of(array.dtype()), static_cast<int>(array.ndim()), {}, {}};
    for (int dim = 0; dim < value.dims; ++dim) {
      value.shape[dim] = array.shape(dim);
      value.strides[dim] = array.stride(dim);
    }
    return true;
  }

  static detcli::DType dtype_of(dlpack::dtype type) {
    using detcli::DType;
    if (type.code == static_cast<uint8_t>(dlpack::dtype_code::Bfloat)) return DType::BFloat16;
    if (type.code != static_cast<uint8_t>(dlpack::dtype_code::Float)) return DType::Other;
    return type.bits == 16 ? DType::Float16 : type.bits == 32 ? DType::Float32 : DType::Float64;
  }
};

}  // namespace nanobind::detail

namespace detcli {

using WithoutGil = nanobind::call_guard<nanobind::gil_scoped_release>;

// Adds what only this backend has.
void bind_backend(nanobind::module_& module);

}  // namespace detcli
