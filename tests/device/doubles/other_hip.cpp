// A second libamdhip64, which finds no GPU.

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int hipInit(unsigned /*flags*/) { return 100; }
