ballast_add_program(ballast-cifar cifar/main.cpp cifar/dataset.cpp cifar/recipe.cpp cifar/report.cpp)

ballast_add_program(ballast-custom-layer custom_layer/main.cpp custom_layer/snake.cpp)
if(ballast_with_cuda)
  target_sources(ballast-custom-layer PRIVATE custom_layer/snake.cu)
  target_compile_definitions(ballast-custom-layer PRIVATE SNAKE_WITH_CUDA)
endif()
