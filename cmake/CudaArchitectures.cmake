# Which GPU architectures to compile for: machine code for the GPUs that are here, and PTX, which a
# driver compiles for any other. An install made on one machine of a cluster then runs on all its GPUs.
#
# `problem_variable` is set to the end of a sentence if no GPU here can be served.
function(choose_cuda_architectures result_variable problem_variable)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE text ERROR_QUIET)
  string(REGEX MATCH "release ([0-9]+)" release "${text}")
  if(NOT release OR CMAKE_MATCH_1 LESS 12)
    set(${problem_variable} "nvcc is too old. Install CUDA 12 or later." PARENT_SCOPE)
    return()
  endif()
  if(DEFINED CMAKE_CUDA_ARCHITECTURES OR DEFINED ENV{CUDAARCHS})
    return()  # The user has chosen.
  endif()

  set(oldest_for_kernels 70)  # They use __grid_constant__.
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-arch OUTPUT_VARIABLE text ERROR_QUIET)
  string(REGEX MATCHALL "compute_[0-9]+" listed "${text}")
  string(REPLACE "compute_" "" listed "${listed}")
  set(known "")
  foreach(architecture IN LISTS listed)
    if(architecture GREATER_EQUAL oldest_for_kernels)
      list(APPEND known ${architecture})
    endif()
  endforeach()
  list(SORT known COMPARE NATURAL)
  list(GET known 0 oldest)

  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE text ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" present "${text}")
  string(REPLACE "." "" present "${present}")
  if(NOT present)
    set(present 75 80 86 89 90)  # Turing to Hopper.
  endif()
  list(REMOVE_DUPLICATES present)
  list(SORT present COMPARE NATURAL)
  list(GET present -1 newest_present)
  if(newest_present LESS oldest)
    set(${problem_variable} "the GPU is sm_${newest_present}, and with this nvcc the kernels need \
sm_${oldest} or later. On that GPU, detcli can use its plain-PyTorch ops." PARENT_SCOPE)
    return()
  endif()

  set(chosen "")
  foreach(architecture IN LISTS present)
    if(architecture IN_LIST known)
      list(APPEND chosen ${architecture}-real)
    endif()
  endforeach()
  set(${result_variable} ${chosen} ${oldest}-virtual PARENT_SCOPE)
endfunction()
