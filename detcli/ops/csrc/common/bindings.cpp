#include "common/bindings.h"

#include "common/kernels.h"

namespace detcli {
namespace {

using Scales = std::vector<double>;

// Binds a kernel whose first argument is a GridMode, which Python gives as three.
template <class... Rest>
auto with_mode(void (*kernel)(GridMode, Rest...)) {
  return [kernel](bool nearest, int padding, bool align_corners, Rest... rest) {
    kernel({nearest, Padding(padding), align_corners}, rest...);
  };
}

// Likewise for RegionOptions.
template <class... Rest>
auto with_options(void (*kernel)(const RegionOptions&, Rest...)) {
  return [kernel](Scales scales, Array boxes, std::optional<Array> level_of, int rule, int ratio,
                  Rest... rest) { kernel({scales, boxes, level_of, rule, ratio}, rest...); };
}

}  // namespace
}  // namespace detcli

// The extra level expands the name before nanobind pastes it.
#define DETCLI_DEFINE_MODULE(name, variable) NB_MODULE(name, variable)

DETCLI_DEFINE_MODULE(DETCLI_MODULE, module) {
  using namespace detcli;
  module.def("box_iou", &box_iou, WithoutGil());
  module.def("match_boxes", &match_boxes, WithoutGil());
  module.def("sample_regions", with_options(sample_regions), WithoutGil());
  module.def("sample_regions_backward", with_options(sample_regions_backward), WithoutGil());
  module.def("roi_pool", &roi_pool, WithoutGil());
  module.def("roi_pool_backward", &roi_pool_backward, WithoutGil());
  module.def("grid_sample", with_mode(grid_sample), WithoutGil());
  module.def("grid_sample_input_grad", with_mode(grid_sample_input_grad), WithoutGil());
  module.def("grid_sample_grid_grad", with_mode(grid_sample_grid_grad), WithoutGil());
  bind_backend(module);
}
