cmake_minimum_required(VERSION 3.24)
project(detcli LANGUAGES NONE)

install(DIRECTORY configs/ DESTINATION detcli/config/presets)

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  message(WARNING "No C++ compiler was found: detcli will use its slower plain-PyTorch ops.")
  return()
endif()
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# With GCC on Linux the kernels link libgomp.so.1, which PyTorch has loaded by then, so both share
# one pool of threads. Any other pairing would bring a second OpenMP runtime into the process.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  find_package(OpenMP COMPONENTS CXX)
endif()

set(CSRC ${CMAKE_CURRENT_SOURCE_DIR}/detcli/ops/csrc)
file(GLOB CPU_SOURCES CONFIGURE_DEPENDS ${CSRC}/cpu/*.cpp)

function(add_kernels name)
  nanobind_add_module(${name} NOMINSIZE ${CSRC}/common/bindings.cpp ${ARGN})
  target_include_directories(${name} PRIVATE ${CSRC})
  target_compile_definitions(${name} PRIVATE DETCLI_MODULE=${name})
  # A multiply-add is fused only where the code asks, so that every build rounds coordinates alike.
  target_compile_options(${name} PRIVATE
    $<$<COMPILE_LANG_AND_ID:CXX,GNU,Clang,AppleClang>:-ffp-contract=off -fno-trapping-math -Wall>)
  install(TARGETS ${name} LIBRARY DESTINATION detcli/ops)
endfunction()

function(add_cpu_kernels name)
  add_kernels(${name} ${CPU_SOURCES})
  if(OpenMP_CXX_FOUND)
    target_link_libraries(${name} PRIVATE OpenMP::OpenMP_CXX)
  endif()
endfunction()

add_cpu_kernels(_cpu)

# Modules of their own, so that no wider instruction can reach another one through the linker.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  add_cpu_kernels(_cpu_avx2)
  target_compile_options(_cpu_avx2 PRIVATE "$<IF:$<BOOL:${MSVC}>,/arch:AVX2,-mavx2;-mfma>")
  add_cpu_kernels(_cpu_avx512)
  target_compile_options(_cpu_avx512 PRIVATE "$<IF:$<BOOL:${MSVC}>,/arch:AVX512,-mavx512f;-mfma>")
endif()

# For the tests: the CUDA kernels' own code, run in loops on the CPU.
option(DETCLI_EMULATION "Build the CUDA kernels for the CPU too" OFF)
if(DETCLI_EMULATION)
  add_kernels(_cuda_emulated ${CSRC}/cuda/bindings.cpp tests/ops/emulation/kernels.cpp)
  target_include_directories(_cuda_emulated PRIVATE tests/ops)
endif()

if("$ENV{DETCLI_CUDA}" STREQUAL "0")
  return()
endif()
execute_process(COMMAND nvidia-smi --list-gpus OUTPUT_VARIABLE gpus ERROR_QUIET)
string(REGEX MATCH "GPU [0-9]" has_gpu "${gpus}")
if(NOT has_gpu AND NOT "$ENV{DETCLI_CUDA}" STREQUAL "1")
  return()
endif()
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  if("$ENV{DETCLI_CUDA}" STREQUAL "1")
    message(FATAL_ERROR "DETCLI_CUDA=1, but nvcc was not found. Put it on PATH, or set CUDACXX.")
  endif()
  message(WARNING "There is a GPU but no nvcc: on it detcli will use its plain-PyTorch ops.")
  return()
endif()
include(${CMAKE_CURRENT_SOURCE_DIR}/cmake/CudaArchitectures.cmake)
choose_cuda_architectures(CMAKE_CUDA_ARCHITECTURES problem)
if(problem AND "$ENV{DETCLI_CUDA}" STREQUAL "1")
  message(FATAL_ERROR "DETCLI_CUDA=1, but ${problem}")
elseif(problem)
  message(WARNING "Only the CPU kernels are built, as ${problem}")
  return()
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 17)
# With the static runtime the module needs only a driver, and loads even without one.
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
file(GLOB CUDA_SOURCES CONFIGURE_DEPENDS ${CSRC}/cuda/*.cu)
add_kernels(_cuda ${CSRC}/cuda/bindings.cpp ${CUDA_SOURCES})
target_compile_options(_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda --fmad=false>)
