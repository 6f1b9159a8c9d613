# Installs the headers, whichever libraries were built, and a CMake package. CPack makes an archive of the same.
include(CMakePackageConfigHelpers)
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/weft")

install(DIRECTORY include/weft TYPE INCLUDE)
install(FILES LICENSE README.md DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/weft")
install(DIRECTORY docs DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/weft")

# Each has its own file of targets, so that a host needs only what its components link.
foreach(component core weft onnx cuda tool)
  if(TARGET weft::${component})
    get_target_property(target weft::${component} ALIASED_TARGET)
    set_target_properties(${target} PROPERTIES EXPORT_NAME ${component})
    install(TARGETS ${target} EXPORT weft-${component}-targets)
    install(EXPORT weft-${component}-targets NAMESPACE weft:: DESTINATION "${package_dir}")
  endif()
endforeach()
if(TARGET weft_cli)
  file(RELATIVE_PATH to_libraries "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  if(BUILD_SHARED_LIBS)
    set_target_properties(weft_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${to_libraries}")
  endif()
  install(TARGETS weft_cli)
endif()

# What is written against one release keeps working in the later ones.
write_basic_package_version_file(weft-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/weft-config.cmake cmake/FindLibdeflate.cmake cmake/FindLibzip.cmake cmake/onnx_schema.cmake
  "${PROJECT_BINARY_DIR}/weft-config-version.cmake" DESTINATION "${package_dir}")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "/[.]git/" "^${PROJECT_SOURCE_DIR}/build[^/]*/" "/[.][a-z_]*cache/")
  set(CPACK_VERBATIM_VARIABLES ON)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
