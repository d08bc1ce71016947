#include "common/bindings.h"

#include "cuda/kernels.h"

namespace detcli {

void bind_backend(nanobind::module_& module) {
  module.def("use_stream", &use_stream);
  module.def("device_problem", &device_problem);
  module.def("nms_scratch_size", &nms_scratch_size);
  module.def("nms_sorted", &nms_sorted, WithoutGil());
}

}  // namespace detcli
