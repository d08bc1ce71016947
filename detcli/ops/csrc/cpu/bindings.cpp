#include "common/bindings.h"

#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace detcli {

void bind_backend(nanobind::module_& module) {
  module.def("threads", &thread_count);
  module.def("nms", &nms, WithoutGil());
  module.def("nms_sorted", &nms_sorted, WithoutGil());
  module.def("paste_to_rle", &paste_to_rle, WithoutGil());
  module.def("transpose_planes", &transpose_planes, WithoutGil());
  module.def("direct_conv", &direct_conv, WithoutGil());
  module.def("winograd_conv", &winograd_conv, WithoutGil());
  module.def("winograd_weight_grad", &winograd_weight_grad, WithoutGil());
}

}  // namespace detcli
