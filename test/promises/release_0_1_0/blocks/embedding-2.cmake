find_package(Feedline 0.1 REQUIRED)
target_link_libraries(my_server PRIVATE Feedline::servers)
