include(CMakePackageConfigHelpers)

# ingot_install_library(NAME LIBRARIES HEADERS [options of install]): libingot and its headers in those folders, with
# what find_package and pkg-config need. The installation can be moved.
function(ingot_install_library name libraries headers)
  install(TARGETS ingot EXPORT ingot_${name} LIBRARY DESTINATION ${libraries} ${ARGN} INCLUDES DESTINATION ${headers})
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ingot DESTINATION ${headers} ${ARGN})

  set(made ${PROJECT_BINARY_DIR}/package/${name})
  write_basic_package_version_file(${made}/ingot-config-version.cmake COMPATIBILITY AnyNewerVersion)
  if(name STREQUAL wheel)
    set(configs ${libraries}/cmake)
  else()
    set(configs ${libraries}/cmake/ingot)
  endif()
  install(EXPORT ingot_${name} NAMESPACE ingot:: FILE ingot-config.cmake DESTINATION ${configs} ${ARGN})
  install(FILES ${made}/ingot-config-version.cmake DESTINATION ${configs} ${ARGN})

  cmake_path(ABSOLUTE_PATH libraries BASE_DIRECTORY /prefix OUTPUT_VARIABLE from)
  cmake_path(ABSOLUTE_PATH headers BASE_DIRECTORY /prefix OUTPUT_VARIABLE to)
  file(RELATIVE_PATH to_headers ${from} ${to})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/ingot.pc.in ${made}/ingot.pc @ONLY)
  install(FILES ${made}/ingot.pc DESTINATION ${libraries}/pkgconfig ${ARGN})
endfunction()
