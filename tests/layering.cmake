# Checks the rules of docs/architecture.md on who may include and name what. ROOT is the top of the repository.
cmake_minimum_required(VERSION 3.25)

function(read_includes variable file)
  file(STRINGS "${ROOT}/${file}" lines REGEX "^#include")
  list(TRANSFORM lines REPLACE "^#include [<\"]([^>\"]*)[>\"].*" "\\1")
  set(${variable} "${lines}" PARENT_SCOPE)
endfunction()

# check_includes(ALLOWED GLOB...) fails if a file includes anything that does not match the regular expression.
function(check_includes allowed)
  list(TRANSFORM ARGN PREPEND "${ROOT}/")
  file(GLOB_RECURSE files RELATIVE "${ROOT}" ${ARGN})
  if(NOT files)
    message(SEND_ERROR "nothing matches ${ARGN}")
  endif()
  foreach(file IN LISTS files)
    read_includes(includes "${file}")
    list(FILTER includes EXCLUDE REGEX "^(${allowed})$")
    if(includes)
      message(SEND_ERROR "${file} must not include ${includes}")
    endif()
  endforeach()
endfunction()

# A header includes only its own layer and those before it, the standard library and fmt. The opt-in interop headers
# add one library each.
set(layers "")
set(others "[a-z_]+|fmt/.*|weft/detail/[a-z_]+[.]hpp")
foreach(layer support ir ops analysis rewrite pass passes io exec interop)
  string(APPEND layers "|${layer}")
  if(layer STREQUAL "interop")
    string(APPEND others "|Eigen/Core|dlpack/dlpack.h")
  endif()
  check_includes("${others}|weft/(detail/)?(none${layers})/.*" include/weft/${layer}/*.hpp include/weft/detail/${layer}/*.hpp)
endforeach()

# A folder of src/ includes itself, the folders named after it here, and whatever is not a folder of src/.
function(check_folder folder)
  list(JOIN ARGN "|" below)
  check_includes("[^/]+|(weft|Eigen|CLI|fmt|google|hwy|nlohmann|onnx|sys|unsupported)/.*|(${folder}|support|${below})/.*" src/${folder}/*)
endfunction()
check_folder(support support)
check_folder(core core)
check_folder(io io)
check_folder(exec/kernel exec/kernel)
check_folder(exec/reference exec/kernel)
check_folder(exec/cpu exec/kernel)
check_folder(exec/tuned exec/kernel exec/reference exec/cpu)
check_folder(exec/plan exec/kernel exec/reference)
check_folder(exec/schedule exec/kernel exec/cpu exec/plan)
check_folder(exec/dispatch exec/kernel exec/reference exec/cpu exec/tuned exec/plan exec/schedule)
check_folder(exec/cuda exec/kernel exec/reference exec/plan)
check_folder(exec exec)
check_folder(verify exec/kernel exec/reference exec/dispatch exec/plan)
check_folder(refreeze io exec/reference)
check_folder(calibration calibration)
check_folder(cli io refreeze exec/cuda exec/dispatch)

file(GLOB_RECURSE headers RELATIVE "${ROOT}" "${ROOT}/include/weft/*.hpp")
read_includes(compiled src/core/core.cpp)
foreach(header IN LISTS headers)
  file(READ "${ROOT}/${header}" text)
  string(REGEX REPLACE "//[^\n]*" "" text "${text}")

  if(NOT header MATCHES "^include/weft/detail/" AND text MATCHES "namespace [a-z0-9: ]*detail")
    message(SEND_ERROR "${header} is public, so its namespace detail belongs under detail/")
  endif()

  string(REPLACE "include/" "" name "${header}")
  if(text MATCHES "\nWEFT_INLINE " AND NOT name IN_LIST compiled)
    message(SEND_ERROR "src/core/core.cpp must include ${name}")
  endif()

  # The analyses and the driver ask an op for its traits, so that a host's ops take part as well.
  if(header MATCHES "^include/weft/(detail/)?(analysis|rewrite|pass)/" AND text MATCHES "\"(aten|prims|higher_order)[.][^\n]*")
    message(SEND_ERROR "${header} must not name an op, as it does in ${CMAKE_MATCH_0}")
  endif()

  # The shipped passes lie outside weft::detail, so they could reach it only by its full name. They may do that for
  # general utilities, which any host has, and for nothing that concerns graphs.
  if(header MATCHES "^include/weft/detail/passes/" AND text MATCHES "namespace weft::inline v1::passes")
    string(REGEX REPLACE "using weft::detail::(DisjointSets|Scanner|quote)" "" text "${text}")
    if(text MATCHES "weft::detail[^\n]*")
      message(SEND_ERROR "${header} must keep to the public API, but has ${CMAKE_MATCH_0}")
    endif()
    check_includes("[a-z_]+|weft/[^d].*|weft/detail/(passes|support)/.*" "${header}")
  endif()
endforeach()
