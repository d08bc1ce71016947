#include "common/bindings.h"

#include "common/kernels.h"

// The extra level expands the name before nanobind pastes it.
#define DETCLI_DEFINE_MODULE(name, variable) NB_MODULE(name, variable)

DETCLI_DEFINE_MODULE(DETCLI_MODULE, module) {
  using namespace detcli;
  module.def("box_iou", &box_iou, WithoutGil());
  bind_backend(module);
}
