#include "common/bindings.h"

#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace detcli {

void bind_backend(nanobind::module_& module) {
  module.def("threads", &thread_count);
  module.def("nms", &nms, WithoutGil());
}

}  // namespace detcli
