# Compiler settings for every Feedline target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Each target is compiled as one file, since most of a file's cost is the headers.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# So that the compiler cache serves every checkout.
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Where the program and the libraries find each other and the TensorFlow module.
include(GNUInstallDirs)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_BUILD_RPATH $ORIGIN/../lib)
list(PREPEND CMAKE_INSTALL_RPATH $ORIGIN $ORIGIN/${bin_to_lib})
# Other libraries stay where the build found them.
if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()

# Abseil's headers must see the NDEBUG that its library was built with, in every build type.
add_compile_definitions(NDEBUG)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# Files compiled in a batch look like headers to this warning.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # The prebuilt libraries name their templates as GCC does, which Clang did until version 17.
  add_compile_options(-fclang-abi-compat=17)
  # A member that is used without its lock is an error.
  add_compile_options(-Wthread-safety -Werror=thread-safety)
endif()

if(FEEDLINE_SANITIZE)
  # The prebuilt libraries are not instrumented, so their headers must not find out about the sanitizer:
  # they would lay containers out differently, and poison bytes that the libraries then write.
  add_compile_definitions(FEEDLINE_DEBUG_CHECKS NDEBUG_SANITIZER)
  add_compile_options(-g1 -fsanitize=${FEEDLINE_SANITIZE} -fno-sanitize-recover=all
                      "SHELL:-include ${CMAKE_CURRENT_LIST_DIR}/hide_sanitizers.h")
  add_link_options(-fsanitize=${FEEDLINE_SANITIZE})
  if(NOT FEEDLINE_SANITIZE STREQUAL "thread")
    add_compile_options(-fsanitize-coverage=inline-8bit-counters,pc-table)  # for the fuzzers
  endif()
elseif(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2 -fno-semantic-interposition)
  # For code that is slow to compile and seldom run. At -O0 the linker would give its copies of the
  # standard library's templates to the whole process, TensorFlow included.
  set(FEEDLINE_COLD_CODE -O1)
endif()

# Most of an unoptimized build is parsing, so the sanitized one does that once for each `group` of
# targets that have the same flags. clang-tidy reads these too, and could not read GCC's.
function(feedline_share_headers target group)
  if(NOT FEEDLINE_SANITIZE)
    return()
  endif()
  target_compile_options(${target} PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
  get_property(first GLOBAL PROPERTY feedline_first_of_${group})
  if(first)
    target_precompile_headers(${target} REUSE_FROM ${first})
    return()
  endif()
  set_property(GLOBAL PROPERTY feedline_first_of_${group} ${target})
  target_precompile_headers(${target} PRIVATE ${ARGN}
    <filesystem> <future> <stop_token> <absl/container/btree_map.h> <absl/container/flat_hash_set.h>
    <absl/log/absl_log.h> <absl/status/statusor.h> <google/protobuf/map_field.h>
    <google/protobuf/generated_message_tctable_impl.h> <google/protobuf/message.h> <grpcpp/grpcpp.h>)
endfunction()

# Without SOURCES, it is made of every source in the current folder and those below.
function(feedline_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;LINKS")
  if(NOT ARG_SOURCES)
    file(GLOB_RECURSE ARG_SOURCES CONFIGURE_DEPENDS *.cc)
  endif()
  add_library(${name} STATIC ${ARG_SOURCES})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON)
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PUBLIC ${ARG_LINKS})
  feedline_share_headers(${name} libraries)
endfunction()

# Builds the files in src/FOLDER/page into `target`, as the header FOLDER/page_files.h. Further
# arguments name the scripts that page.js imports.
function(feedline_embed_page target folder)
  foreach(file index.html page.css page.js)
    set(path ${PROJECT_SOURCE_DIR}/src/${folder}/page/${file})
    string(REGEX REPLACE ".*\\." "page_" variable ${file})
    file(READ ${path} ${variable})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  set(modules "")
  list(LENGTH ARGN module_count)
  foreach(file ${ARGN})
    set(path ${PROJECT_SOURCE_DIR}/src/${folder}/page/${file})
    file(READ ${path} text)
    string(APPEND modules "{\"/${file}\", R\"feedline(${text})feedline\"},")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  cmake_path(GET folder FILENAME name)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/page_files.h.in generated/${folder}/page_files.h @ONLY)
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
endfunction()
