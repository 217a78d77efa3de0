# Flags for Ballast's own targets. None of them reaches a project that uses Ballast.
find_program(BALLAST_CCACHE ccache)
if(BALLAST_CCACHE AND PROJECT_IS_TOP_LEVEL AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${BALLAST_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${BALLAST_CCACHE})
endif()

if(CMAKE_VERSION VERSION_LESS 3.25.2)  # Debian 12's does not know that nvcc has C++20
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

function(ballast_compile_options target)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD_BATCH_SIZE 0 CXX_EXTENSIONS OFF CUDA_STANDARD 20
    EXPORT_COMPILE_COMMANDS ${PROJECT_IS_TOP_LEVEL} COMPILE_WARNING_AS_ERROR ${BALLAST_WERROR})
  # GCC 12 warns of overlap in plain std::string code.
  # No fused multiply-adds of the host compiler's choosing: forward and backward must round alike at a kink.
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wpedantic -fno-math-errno -fno-trapping-math -ffp-contract=off>
    $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict> $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-pass-failed>
    $<$<CONFIG:>:-O3>  # a parent project may have no build type
    $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra -Xfatbin=-compress-all>)
endfunction()

# Most of a small file's compile time goes to its headers. A unity build reads them once anyway, and clang-tidy,
# which takes its commands from one, cannot read GCC's precompiled headers.
function(ballast_precompile_headers target)
  if(CMAKE_UNITY_BUILD)
    return()
  endif()
  foreach(header ${ARGN})
    string(REPLACE ">" "$<ANGLE-R>" header ${header})
    target_precompile_headers(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:${header}>)
  endforeach()
  # Without these settings ccache keeps nothing that uses a precompiled header.
  if(CMAKE_CXX_COMPILER_LAUNCHER MATCHES ccache)
    set_property(TARGET ${target} PROPERTY CXX_COMPILER_LAUNCHER
                 ${CMAKE_COMMAND} -E env CCACHE_SLOPPINESS=pch_defines,time_macros ${CMAKE_CXX_COMPILER_LAUNCHER})
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fpch-preprocess>
                                             "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  endif()
endfunction()

# In a release build, compiles the SOURCES up to SIZE (12) at a time, with FLAGS if the compiler is GCC. They instantiate the same
# templates, so that halves their time. A source with flags of its own stays alone.
function(ballast_compile_in_batches target name)
  cmake_parse_arguments(PARSE_ARGV 2 its "" "FLAGS;SIZE" "SOURCES")
  if(CMAKE_UNITY_BUILD OR NOT CMAKE_BUILD_TYPE STREQUAL Release)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  if(NOT its_SIZE)
    set(its_SIZE 12)
  endif()
  list(LENGTH its_SOURCES count)
  set(index 0)
  foreach(source ${its_SOURCES})
    math(EXPR batch "${index} * ((${count} + ${its_SIZE} - 1) / ${its_SIZE}) / ${count}")
    math(EXPR index "${index} + 1")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${name}_${batch})
    set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir/Unity/unity_${name}_${batch}_cxx.cxx
                                PROPERTIES COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:${its_FLAGS}>")
  endforeach()
endfunction()

# nvcc spends three seconds on the headers of any file. So the CUDA sources in the list `variable` are compiled six at a time,
# but for those that match `alone`.
function(ballast_batch_cuda_sources variable alone)
  set(small ${${variable}})
  list(FILTER small EXCLUDE REGEX ${alone})
  list(FILTER ${variable} INCLUDE REGEX ${alone})
  list(LENGTH small count)
  foreach(first RANGE 0 ${count} 6)
    if(first LESS count)
      list(SUBLIST small ${first} 6 batch)
      list(TRANSFORM batch REPLACE ".+" "#include \"\\0\"\n")
      string(CONCAT batch ${batch})
      file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/ops/${variable}_${first}.cu CONTENT "${batch}")
      list(APPEND ${variable} ${PROJECT_BINARY_DIR}/ops/${variable}_${first}.cu)
    endif()
  endforeach()
  set(${variable} ${${variable}} PARENT_SCOPE)
endfunction()

function(ballast_add_program name)
  set(sources ${ARGN})
  add_executable(${name} ${sources})
  ballast_compile_options(${name})
  # Most of a main file is CLI11, which takes long to optimize and runs once.
  list(POP_FRONT sources main)
  set_source_files_properties(${main} PROPERTIES COMPILE_OPTIONS -Og)
  ballast_compile_in_batches(${name} all SOURCES ${sources})
  target_link_libraries(${name} PRIVATE ballast::ballast CLI11::CLI11 nlohmann_json::nlohmann_json)
endfunction()
