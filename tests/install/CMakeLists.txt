cmake_minimum_required(VERSION 3.16)
project(consumer C)

find_package(gpuctx ${WANTED} REQUIRED)

add_executable(default consumer.c)
target_link_libraries(default PRIVATE gpuctx::gpuctx)

if(TARGET gpuctx::static)
  add_executable(static consumer.c)
  target_link_libraries(static PRIVATE gpuctx::static)
endif()
