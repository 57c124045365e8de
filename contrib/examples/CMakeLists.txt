cmake_minimum_required(VERSION 3.16)
project(ferry_examples C CXX)
find_package(ferry 0.1 REQUIRED)

add_executable(greeting greeting.c)
target_link_libraries(greeting ferry::ferry)

foreach(example tickets hash_table own_bootstrap remote_call key_value)
    add_executable(${example} ${example}.cpp)
    target_compile_features(${example} PRIVATE cxx_std_20)
    target_link_libraries(${example} ferry::ferry)
endforeach()
