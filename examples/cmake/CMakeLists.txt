# cmake -S examples/cmake -B build -DICFFI_INCLUDE="$(python -c 'import icffi; print(icffi.get_include())')"
# cmake --build build
cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 80 90 CACHE STRING "")
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(mykernels LANGUAGES CUDA)

find_path(ICFFI_INCLUDE icffi.h REQUIRED)

add_library(mykernels SHARED ../saxpy/saxpy.cu)
target_include_directories(mykernels PRIVATE "${ICFFI_INCLUDE}")
target_compile_options(mykernels PRIVATE -std=c++20)  # CUDA_STANDARD knows 20 only from CMake 3.25.2 on
set_target_properties(mykernels PROPERTIES CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
target_link_options(mykernels PRIVATE LINKER:-Bsymbolic LINKER:--no-undefined)
