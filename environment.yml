# The toolchain for machines whose system packages lack LLVM 22. `./dev` installs it into .env/.
name: kiln
channels:
  - conda-forge
  - nodefaults
dependencies:
  - llvmdev=22.1
  - clangxx=22.1
  - clang-tools=22.1
  - lld=22.1
  - compiler-rt=22.1  # the sanitizers and libFuzzer
  - cmake>=3.25
  - ninja
  - ccache
  - fmt>=9,<13
  - cli11
  - catch2
  - protozero
  - dlpack
  - nlohmann_json
  - pcre2
  - curl
  # LLD's libraries need these.
  - zlib
  - zstd
  # For `./dev lint`, `./dev test-install` and `./dev bench`.
  - git
  - mpich
  - python>=3.11,<3.14
  - shellcheck
  - gxx  # torch.compile calls g++
