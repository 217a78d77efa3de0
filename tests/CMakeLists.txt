find_package(doctest REQUIRED)

file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
if(NOT BALLAST_WITH_CUDA)
  list(REMOVE_ITEM suites cuda/convolution_test.cpp cuda/direct_convolution_test.cpp cuda/strategies_test.cpp
                          cuda/stream_test.cpp release/cuda_stream_test.cpp)
endif()
set(BALLAST_TEST_FILES . CACHE STRING "A regular expression for the test files to build")
list(FILTER suites INCLUDE REGEX ${BALLAST_TEST_FILES})
file(GLOB op_families CONFIGURE_DEPENDS autograd/cases/*.cpp)
add_executable(ballast-tests main.cpp encoders.cpp support.cpp autograd/op_cases.cpp ${op_families} ${suites})
ballast_compile_options(ballast-tests)
ballast_compile_in_batches(ballast-tests all SOURCES ${op_families} ${suites})
target_compile_options(ballast-tests PRIVATE -O0)  # the time goes to compiling them, not to running them
target_compile_definitions(ballast-tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                                                 BALLAST_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_include_directories(ballast-tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(ballast-tests PRIVATE ballast::ballast doctest::doctest JPEG::JPEG PNG::PNG ZLIB::ZLIB)
if(BALLAST_WITH_CUDA)
  target_link_libraries(ballast-tests PRIVATE CUDA::cudart_static)  # as a program that includes cuda/stream.h does
endif()
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
ballast_precompile_headers(ballast-tests <ballast/ballast.h> <doctest/doctest.h> <algorithm> <array> <cmath> <filesystem>
                           <fstream> <functional> <random> <sstream> <thread>)

# For tools/compare-pytorch.sh onnx, which exports the table of op cases among other things.
add_executable(ballast-compare-onnx EXCLUDE_FROM_ALL onnx/compare.cpp onnx/random_graph.cpp autograd/op_cases.cpp ${op_families})
ballast_compile_options(ballast-compare-onnx)
foreach(property COMPILE_OPTIONS COMPILE_DEFINITIONS INCLUDE_DIRECTORIES LINK_LIBRARIES)
  get_target_property(value ballast-tests ${property})
  set_property(TARGET ballast-compare-onnx PROPERTY ${property} ${value})
endforeach()

if(BALLAST_FUZZ)
  add_executable(ballast-fuzz fuzz/parsers.cpp encoders.cpp)
  ballast_compile_options(ballast-fuzz)
  target_include_directories(ballast-fuzz PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(ballast-fuzz PRIVATE ballast::ballast JPEG::JPEG PNG::PNG ZLIB::ZLIB -fsanitize=fuzzer)
endif()

# Status 77 means that there was no GPU to test on.
function(ballast_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
                       ENVIRONMENT "BALLAST_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache;OMP_WAIT_POLICY=passive")
endfunction()

# One CTest entry per file and device.
foreach(suite ${suites})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${suite})
  file(READ ${suite} contents)
  string(REPLACE "_test.cpp" "" name ${suite})
  if(contents MATCHES "\n(DEVICE_TEST|TEST_CASE)")
    ballast_add_test(${name} ballast-tests --source-file=*/${suite} --test-suite-exclude=cuda)
  endif()
  if(contents MATCHES "\n(DEVICE_TEST|GPU_TEST)")
    ballast_add_test(${name}:cuda ballast-tests --source-file=*/${suite} --test-suite=cuda)
  endif()
endforeach()

if(BALLAST_PROGRAMS)
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  file(GLOB scripts CONFIGURE_DEPENDS programs/*_test.py)
  ballast_add_program(ballast-test-globals programs/globals.cpp)
  ballast_add_program(ballast-test-ranks programs/ranks.cpp)
  ballast_add_program(ballast-test-weights programs/weights.cpp)
  if(NOT BALLAST_WITH_MPI)
    list(FILTER scripts EXCLUDE REGEX ranks_test)
  endif()
  foreach(script ${scripts})
    cmake_path(GET script STEM name)
    string(REPLACE "_test" "" name ${name})
    ballast_add_test(programs/${name} Python3::Interpreter -B ${script} ${PROJECT_BINARY_DIR})
    file(READ ${script} contents)
    if(contents MATCHES "DEVICE")
      ballast_add_test(programs/${name}:cuda
        ballast-tests --if-gpu $<TARGET_FILE:Python3::Interpreter> -B ${script} ${PROJECT_BINARY_DIR} cuda)
    endif()
  endforeach()
  ballast_add_test(programs/globals ballast-test-globals cpu)
  ballast_add_test(programs/globals:cuda ballast-tests --if-gpu $<TARGET_FILE:ballast-test-globals> cuda)
  ballast_add_test(examples/custom_layer ballast-custom-layer cpu)
  ballast_add_test(examples/custom_layer:cuda ballast-tests --if-gpu $<TARGET_FILE:ballast-custom-layer> cuda)
endif()
