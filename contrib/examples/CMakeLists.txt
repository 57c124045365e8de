cmake_minimum_required(VERSION 3.16)
project(ferry_examples C CXX)
find_package(ferry 0.1 REQUIRED)

add_executable(greeting greeting.c)
target_link_libraries(greeting ferry::ferry)

add_executable(tickets tickets.cpp)
target_compile_features(tickets PRIVATE cxx_std_20)
target_link_libraries(tickets ferry::ferry)

add_executable(remote_call remote_call.cpp)
target_compile_features(remote_call PRIVATE cxx_std_20)
target_link_libraries(remote_call ferry::ferry)
