"""kiln's benchmarks. `./dev help` lists the commands that run them."""
