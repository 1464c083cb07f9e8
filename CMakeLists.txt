cmake_minimum_required(VERSION 3.29)
project(Feedline VERSION 0.1.0 LANGUAGES CXX)

set(FEEDLINE_TENSORFLOW AUTO CACHE STRING
  "Build the TensorFlow engine and, with FEEDLINE_PYTHON, the plug-in: ON, OFF, or AUTO for if it is found")
option(FEEDLINE_PROGRAM "Build the feedline program" ${PROJECT_IS_TOP_LEVEL})
option(FEEDLINE_PYTHON "Build the Python package, into the build folder's python/" ${PROJECT_IS_TOP_LEVEL})
option(FEEDLINE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
set(FEEDLINE_SANITIZE "" CACHE STRING "A value for Clang's -fsanitize=; also turns on Feedline's debug checks")

include(cmake/Toolchain.cmake)

find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(Snappy CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(httplib CONFIG REQUIRED COMPONENTS OpenSSL)
find_package(prometheus-cpp CONFIG REQUIRED)
find_library(SQLITE_LIBRARY sqlite3 REQUIRED)
find_library(UV_LIBRARY uv REQUIRED)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
string(TOUPPER "${FEEDLINE_TENSORFLOW}" FEEDLINE_TENSORFLOW)
if(FEEDLINE_TENSORFLOW STREQUAL "AUTO")
  find_package(TensorFlow MODULE QUIET)
  # Quoted, since it is unset when the search is disabled, which would uncover the cache's AUTO.
  set(FEEDLINE_TENSORFLOW "${TensorFlow_FOUND}")
  if(NOT FEEDLINE_TENSORFLOW)
    message(NOTICE "Feedline: libtensorflow_cc was not found, so the TensorFlow engine and the plug-in "
                   "are left out, and workers will refuse TensorFlow's pipelines. Add its prefix to "
                   "CMAKE_PREFIX_PATH, or silence this with -DFEEDLINE_TENSORFLOW=OFF.")
  endif()
elseif(FEEDLINE_TENSORFLOW)
  find_package(TensorFlow MODULE REQUIRED)
endif()

# Each folder is a target that links only to those above it in this list.
add_subdirectory(proto)
add_subdirectory(src/reactor)
add_subdirectory(src/units)
add_subdirectory(src/transfer)
add_subdirectory(src/client)
add_subdirectory(src/cluster)
add_subdirectory(src/loader)
add_subdirectory(src/engine)
add_subdirectory(src/services)
if(FEEDLINE_PROGRAM OR FEEDLINE_TESTS)
  find_package(CLI11 CONFIG REQUIRED)
  find_package(hdr_histogram CONFIG REQUIRED)
  find_library(NGHTTP2_LIBRARY nghttp2 REQUIRED)
  find_library(TCMALLOC_LIBRARY tcmalloc_minimal REQUIRED)
  add_subdirectory(src/loadtest)
  add_subdirectory(src/cli)
endif()
if(FEEDLINE_PYTHON)
  add_subdirectory(src/python)
  if(FEEDLINE_TENSORFLOW)
    add_subdirectory(src/plugin)
  endif()
endif()

if(NOT FEEDLINE_SANITIZE)
  include(cmake/PublicLibraries.cmake)
  include(cmake/Install.cmake)
endif()

# Everything but the tests.
if(PROJECT_IS_TOP_LEVEL)
  add_custom_target(product)
  foreach(part feedline feedline_public_servers _native feedline_plugin)
    if(TARGET ${part})
      add_dependencies(product ${part})
    endif()
  endforeach()
endif()

if(FEEDLINE_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()

# Built only on request, and described for clang-tidy. The examples' find_package gets the targets
# of this build.
if(FEEDLINE_TESTS AND NOT FEEDLINE_SANITIZE)
  file(WRITE ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/FeedlineConfig.cmake "")
  file(WRITE ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/FeedlineConfigVersion.cmake "set(PACKAGE_VERSION_COMPATIBLE ON)")
  add_subdirectory(examples/embed EXCLUDE_FROM_ALL)
  add_subdirectory(bench/pubsub EXCLUDE_FROM_ALL)
  add_custom_target(generated_headers
    DEPENDS feedline_wire generated_kinds embed_proto_sources pubsub_sources)
endif()
