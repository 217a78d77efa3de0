# Makes the target ballast::NAME for a library that is found by one header and its name. It is installed too, since a
# program that links the static library needs the same targets.
function(ballast_find_plain name header)
  string(TOUPPER ${name} upper)
  find_path(${upper}_INCLUDE_DIR ${header} HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(${upper}_LIBRARY ${name} HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(${upper}_INCLUDE_DIR AND ${upper}_LIBRARY AND NOT TARGET ballast::${name})
    add_library(ballast::${name} UNKNOWN IMPORTED)
    set_target_properties(ballast::${name} PROPERTIES IMPORTED_LOCATION ${${upper}_LIBRARY}
                                                      INTERFACE_INCLUDE_DIRECTORIES ${${upper}_INCLUDE_DIR})
  endif()
endfunction()
