add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE ingot)

add_test(NAME example COMMAND classify ${CMAKE_CURRENT_SOURCE_DIR}/digits/model.onnx)
set_tests_properties(example PROPERTIES
  PASS_REGULAR_EXPRESSION "read 7 on"
  ENVIRONMENT INGOT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)

add_library(yolo MODULE plugins/yolo.cpp)
target_link_libraries(yolo PRIVATE ingot_settings)

# Ingot itself never needs nvcc.
find_program(INGOT_NVCC nvcc HINTS $ENV{CUDA_HOME}/bin /usr/local/cuda/bin)
set(swish_source ${CMAKE_CURRENT_SOURCE_DIR}/plugins/swish.cu)
set(swish_library ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libswish.so)
if(INGOT_NVCC)
  set(compile ${INGOT_NVCC} -ccbin ${CMAKE_CXX_COMPILER} -Xcompiler -fPIC)
else()
  set(compile ${CMAKE_CXX_COMPILER} -fPIC -x c++)
endif()
file(GLOB headers ${PROJECT_SOURCE_DIR}/include/ingot/*.h)
add_custom_command(
  OUTPUT ${swish_library}
  COMMAND ${compile} -std=c++17 -shared -I ${PROJECT_SOURCE_DIR}/include ${swish_source} -o ${swish_library}
  DEPENDS ${swish_source} ${headers}
  VERBATIM)
add_custom_target(swish ALL DEPENDS ${swish_library})

# It is compiled here for the linter's sake. A test links it to the library in ONNX Runtime's wheel.
if(TARGET ingot_ort)
  add_library(classify_ort OBJECT EXCLUDE_FROM_ALL classify_ort.cpp)
  target_include_directories(classify_ort SYSTEM PRIVATE ${INGOT_ORT_HEADERS})
endif()
