file(GLOB sources CONFIGURE_DEPENDS *.cc synthetic/*.cc)
feedline_library(feedline_engine
  SOURCES ${sources}
  LINKS feedline_transfer absl::flat_hash_map absl::log_globals ${CMAKE_DL_LIBS})

if(FEEDLINE_TENSORFLOW)
  add_subdirectory(tensorflow)
endif()
