feedline_library(feedline_loadtest
  LINKS feedline_client feedline_services hdr_histogram::hdr_histogram nlohmann_json::nlohmann_json
        ${NGHTTP2_LIBRARY})
feedline_embed_page(feedline_loadtest loadtest/reports)

# JSON is slow to compile, and speed does not matter there.
set_source_files_properties(reports/json_report.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS "${FEEDLINE_COLD_CODE}")
