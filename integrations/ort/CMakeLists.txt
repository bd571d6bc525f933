# Only the headers are used: the provider gets ONNX Runtime's functions from the process that loads it.
find_path(INGOT_ORT_HEADERS onnxruntime_ep_c_api.h
          HINTS $ENV{ONNXRUNTIME_ROOT} ${PROJECT_SOURCE_DIR}/.venv/onnxruntime
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session onnxruntime onnxruntime/core/session)
set(api_version 0)
if(EXISTS ${INGOT_ORT_HEADERS}/onnxruntime_c_api.h)
  file(STRINGS ${INGOT_ORT_HEADERS}/onnxruntime_c_api.h definition REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" api_version "${definition}")
endif()
if(api_version LESS 24)
  unset(INGOT_ORT_HEADERS CACHE)
  message(NOTICE "The ONNX Runtime provider is left out. It needs the headers of ONNX Runtime 1.24 or later, such as "
                 "those in conda-forge's onnxruntime-cpp; ONNXRUNTIME_ROOT names their prefix.")
  return()
endif()

# The provider is part of libingot, whose internals it uses. What ONNX Runtime loads only leads there.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ingot_provider OBJECT ${sources})
target_include_directories(ingot_provider PRIVATE ${PROJECT_SOURCE_DIR}/integrations)
target_include_directories(ingot_provider SYSTEM PRIVATE ${INGOT_ORT_HEADERS})
target_compile_options(ingot_provider PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(ingot_provider PRIVATE ingot_runtime)
target_sources(ingot PRIVATE $<TARGET_OBJECTS:ingot_provider>)

add_library(ingot_ort MODULE library/exports.cpp)
target_include_directories(ingot_ort PRIVATE ${PROJECT_SOURCE_DIR}/integrations)
target_link_libraries(ingot_ort PRIVATE ingot ingot_settings)
# Unregistering closes the library, while OpenMP's threads and the driver may still refer to Ingot's code.
target_link_options(ingot_ort PRIVATE LINKER:-z,nodelete)
set_target_properties(ingot_ort PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")

install(TARGETS ingot_ort DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(TARGETS ingot_ort DESTINATION ingot COMPONENT python EXCLUDE_FROM_ALL)
