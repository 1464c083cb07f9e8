feedline_library(feedline_loadtest
  LINKS feedline_client feedline_services nlohmann_json::nlohmann_json ${NGHTTP2_LIBRARY})
