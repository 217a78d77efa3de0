cmake_minimum_required(VERSION 3.25)
project(ballast VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "A small C++ and CUDA framework for training convolutional networks")

option(BALLAST_CUDA "Build the CUDA backend if the CUDA Toolkit is found" ON)
option(BALLAST_CUDNN "Use cuDNN for convolution if it is found" ON)
option(BALLAST_ONEDNN "Use oneDNN for convolution on the CPU if it is found" ON)
option(BALLAST_MPI "Support several processes if MPI is found" ON)
option(BALLAST_NCCL "Exchange GPU tensors by NCCL if it is found" ON)
option(BALLAST_PROGRAMS "Build the examples and tools" ${PROJECT_IS_TOP_LEVEL})
option(BALLAST_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(BALLAST_INSTALL "Add the rules to install and pack" ${PROJECT_IS_TOP_LEVEL})
option(BALLAST_FUZZ "Build the fuzzers, with Clang" OFF)
option(BALLAST_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/dependencies.cmake)
include(cmake/compiler.cmake)

# <ballast/core/tensor.h> reaches core/tensor.h through links in the build folder.
set(ballast_include_dir ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${ballast_include_dir}/ballast)
foreach(entry ballast.h core cuda autograd layers)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${entry} ${ballast_include_dir}/ballast/${entry} SYMBOLIC)
endforeach()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.cpp autograd/*.cpp layers/*.cpp)
list(FILTER sources EXCLUDE REGEX "/core/(dist/mpi|cpu/onednn).cpp$")
add_library(ballast)
add_library(ballast::ballast ALIAS ballast)

# Adds an optional part's sources and libraries, if it was found.
function(ballast_add_part part)
  cmake_parse_arguments(PARSE_ARGV 1 its "" "" "SOURCES;LINKS")
  if(BALLAST_WITH_${part})
    target_sources(ballast PRIVATE ${its_SOURCES})
    target_compile_definitions(ballast PRIVATE BALLAST_WITH_${part})
    target_link_libraries(ballast PRIVATE ${its_LINKS})
  endif()
endfunction()

file(GLOB kernels CONFIGURE_DEPENDS cuda/*.cu)
ballast_add_part(CUDA SOURCES ${kernels} cuda/runtime.cpp cuda/matmul.cpp cuda/staging.cpp cuda/tiling.cpp
                 LINKS CUDA::cudart_static CUDA::cublas)
ballast_add_part(CUDNN SOURCES cuda/cudnn_convolution.cpp cuda/cudnn_plan.cpp LINKS ballast::cudnn)
ballast_add_part(ONEDNN SOURCES core/cpu/onednn.cpp LINKS ballast::dnnl)
ballast_add_part(MPI SOURCES core/dist/mpi.cpp LINKS MPI::MPI_CXX)
ballast_add_part(NCCL SOURCES cuda/nccl.cpp LINKS ballast::nccl)

target_sources(ballast PRIVATE ${sources})
ballast_compile_options(ballast)
set_target_properties(ballast PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(ballast PUBLIC cxx_std_20)
target_include_directories(ballast PUBLIC $<BUILD_INTERFACE:${ballast_include_dir}>)
target_link_libraries(ballast PRIVATE spdlog::spdlog $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> ZLIB::ZLIB JPEG::JPEG
                                      PNG::PNG PkgConfig::OpenBLAS OpenMP::OpenMP_CXX Threads::Threads)

set_source_files_properties(core/version.cpp PROPERTIES
  COMPILE_DEFINITIONS "BALLAST_VERSION=\"${PROJECT_VERSION}\";BALLAST_PARTS=\"${ballast_parts}\"")
# These ask for their vector loops by name, and -O3 would only double the time to compile them.
set_source_files_properties(core/cpu/batch_norm.cpp core/cpu/elementwise.cpp core/cpu/layers.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<AND:$<CONFIG:Release>,$<CXX_COMPILER_ID:GNU>>:-O2;-funswitch-loops;-ftree-vectorize>")
set_source_files_properties(core/cpu/winograd.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
if(BALLAST_FUZZ)
  set_source_files_properties(
    core/io/safetensors.cpp core/io/csv.cpp core/io/detail/chart.cpp core/detail/plan_cache.cpp core/data/detail/tar.cpp core/data/cifar.cpp
    core/data/idx.cpp core/data/image.cpp core/data/jpeg.cpp core/data/png.cpp layers/weights.cpp
    PROPERTIES COMPILE_OPTIONS "-O1;-fsanitize=fuzzer-no-link")
endif()

if(BALLAST_PROGRAMS)
  find_package(CLI11 REQUIRED)
  add_subdirectory(examples)
  add_subdirectory(tools)
endif()
if(BALLAST_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(BALLAST_INSTALL)
  include(cmake/install.cmake)
endif()
