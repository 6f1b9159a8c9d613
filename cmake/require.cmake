# weft_require(NAME DEBIAN_PACKAGE [ARGUMENT...]) finds a package, or says what to install. A package that is missing
# does not stop CMake at once, so that one run names them all. It is a macro so that the package's variables stay set.
macro(weft_require name debian_package)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    message(SEND_ERROR "weft needs ${name}, which was not found. On Debian and Ubuntu: apt-get install ${debian_package}")
  endif()
endmacro()
