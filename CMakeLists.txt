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

# A module of its own, so that no AVX2 instruction can reach the portable one through the linker.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  add_cpu_kernels(_cpu_avx2)
  target_compile_options(_cpu_avx2 PRIVATE "$<IF:$<BOOL:${MSVC}>,/arch:AVX2,-mavx2;-mfma>")
endif()
