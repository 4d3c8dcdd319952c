cmake_minimum_required(VERSION 3.18)
project(gpuload LANGUAGES CXX)

set(GPULOAD_LIBJPEG AUTO CACHE STRING "Use libjpeg-turbo: ON, OFF, or AUTO for where it is found")
if(NOT GPULOAD_LIBJPEG MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "GPULOAD_LIBJPEG must be AUTO, ON or OFF, not '${GPULOAD_LIBJPEG}'")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# Without contraction every build of the kernel rounds alike, so CPUs agree to the bit.
# Without traps, loops that compare floats can be vectorised; no result changes.
add_compile_options(-ffp-contract=off -fno-trapping-math -Wno-psabi)
include_directories(kernels)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

nanobind_add_module(_native NOMINSIZE
  kernels/arena.cpp kernels/module.cpp kernels/hdr/tone_map.cpp
  kernels/jpeg/baseline.cpp kernels/jpeg/codes.cpp kernels/jpeg/file_decoder.cpp
  kernels/jpeg/frame.cpp kernels/jpeg/jpeg.cpp kernels/jpeg/library.cpp kernels/jpeg/tables.cpp
  kernels/nvdec/api.cpp kernels/nvdec/decoders.cpp kernels/nvdec/engines.cpp
  kernels/nvdec/session.cpp
  kernels/pickle/machine.cpp
  kernels/render/render.cpp kernels/render/taps.cpp)
target_link_libraries(_native PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

function(add_inner_loops isa sources)
  add_library(loops_${isa} OBJECT kernels/jpeg/loops.cpp ${sources})
  target_compile_definitions(loops_${isa} PRIVATE ISA=${isa})
  target_compile_options(loops_${isa} PRIVATE ${ARGN})
  target_link_libraries(_native PRIVATE loops_${isa})
endfunction()

set(LOOPS kernels/render/fused.cpp kernels/render/repaint.cpp kernels/mix/loops.cpp)
add_inner_loops(portable "${LOOPS}")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(AVX2 -mavx2 -mf16c -mbmi -mbmi2)
  add_inner_loops(avx2 "${LOOPS}" ${AVX2})
  add_inner_loops(avx512 kernels/render/wide.cpp ${AVX2} -mavx512bw -mavx512vl -mavx512vbmi)
  target_compile_definitions(_native PRIVATE GPULOAD_X86)
endif()

if(NOT GPULOAD_LIBJPEG STREQUAL "OFF")
  find_package(JPEG)
endif()
if(JPEG_FOUND)
  include(CheckCXXSymbolExists)
  set(CMAKE_REQUIRED_INCLUDES ${JPEG_INCLUDE_DIRS})
  check_cxx_symbol_exists(LIBJPEG_TURBO_VERSION jconfig.h JPEG_IS_TURBO)
endif()
if(JPEG_FOUND AND JPEG_IS_TURBO)
  target_link_libraries(_native PRIVATE JPEG::JPEG)
  target_compile_definitions(_native PRIVATE GPULOAD_LIBJPEG)
  find_file(JPEGINT_HEADER jpegint.h PATHS ${JPEG_INCLUDE_DIRS} NO_DEFAULT_PATH)
  if(JPEGINT_HEADER)
    target_compile_definitions(_native PRIVATE GPULOAD_JPEGINT)
  endif()
elseif(GPULOAD_LIBJPEG STREQUAL "ON")
  message(FATAL_ERROR "GPULOAD_LIBJPEG is ON, but libjpeg-turbo was not found; install its headers "
    "(libjpeg-dev or libjpeg-turbo-devel), or set GPULOAD_LIBJPEG=AUTO")
endif()

install(TARGETS _native LIBRARY DESTINATION gpuload)
# NVRTC compiles these on the user's machine.
install(DIRECTORY kernels/cuda/ DESTINATION gpuload/_kernels)
install(FILES kernels/colour.h kernels/passes.h kernels/plan.h DESTINATION gpuload/_kernels)
