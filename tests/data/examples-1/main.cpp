#include "experiments/program.h"

int main(int argc, char** argv) {
  return synclab::run_program(argc, argv, synclab::standard_backends());
}
