# Sets RESULT to the files that match the patterns, which are relative to the checkout.
function(stint_glob result)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/")
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# The same, in every folder below too.
function(stint_glob_deep result)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/")
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# Writes tables/NAME_table.h, with a row MACRO(x) for each file PREFIX_x.c among the rest of the
# arguments. This is how a command, route or export is added by adding its file.
function(stint_table name macro prefix)
  set(rows "")
  foreach(path IN LISTS ARGN)
    if(path MATCHES "/${prefix}_([a-z0-9_]+)\\.c$")
      string(APPEND rows "${macro}(${CMAKE_MATCH_1})\n")
    endif()
  endforeach()
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/tables/${name}_table.h" CONTENT "${rows}")
endfunction()
