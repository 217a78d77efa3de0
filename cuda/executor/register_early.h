#pragma once

// For the code that nvcc adds to each file of kernels, which registers them in a constructor. In a static
// link that would run after the program's own globals, so those could launch nothing. With CUDA 12, even a
// global that only asks for a GPU makes every later launch fail. The CUDA runtime starts at priority 150.
#define __constructor__ __constructor__(200)
