find_package(CLI11 REQUIRED)

add_executable(ballast-cifar cifar/main.cpp cifar/dataset.cpp cifar/recipe.cpp cifar/report.cpp)
ballast_compile_options(ballast-cifar)
target_link_libraries(ballast-cifar PRIVATE ballast::ballast CLI11::CLI11 nlohmann_json::nlohmann_json)
