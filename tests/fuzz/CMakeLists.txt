# libguard's readers under libFuzzer, ASan and UBSan. scripts/fuzz builds and runs this.
cmake_minimum_required(VERSION 3.18)
project(libguard_fuzz LANGUAGES CXX)

set(CMAKE_BUILD_TYPE Fuzz)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_FLAGS_FUZZ "-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fsanitize=fuzzer-no-link,address,undefined")
add_subdirectory(../.. libguard EXCLUDE_FROM_ALL)
# A fix then compiles a part of this folder again, and not all of it.
set_target_properties(guard_checks PROPERTIES UNITY_BUILD_BATCH_SIZE 16)

add_executable(fuzz main.cpp ../unit/made_job.cpp ../unit/schedule.cpp)
set_target_properties(fuzz PROPERTIES UNITY_BUILD ON)
target_compile_definitions(fuzz PRIVATE GUARD_SAMPLES_DIR="${PROJECT_SOURCE_DIR}/../samples")
target_link_libraries(fuzz PRIVATE guard_cluster guard_export)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
