feedline_library(feedline_client
  SOURCES attendant.cc catalog.cc client.cc client_runtime.cc epoch_session.cc first_come_tasks.cc
          inbox.cc process.cc round_link.cc round_tasks.cc stream_link.cc
          task_stream.cc unary_link.cc values.cc
  LINKS feedline_transfer)
