ballast_add_program(ballast-op op/main.cpp op/run.cpp)
