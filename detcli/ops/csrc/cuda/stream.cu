#include "cuda/kernels.h"
#include "cuda/launch.h"

namespace detcli {

void use_stream(int device, uintptr_t stream) { select_stream(device, stream); }

std::string device_problem(int device) { return launch_problem(device); }

}  // namespace detcli
