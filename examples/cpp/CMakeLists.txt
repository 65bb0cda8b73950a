cmake_minimum_required(VERSION 3.16)
project(serve LANGUAGES CXX)

find_package(tensorsan 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(serve serve.cc)
target_compile_features(serve PRIVATE cxx_std_17)
target_link_libraries(serve PRIVATE tensorsan::tensorsan Threads::Threads)
