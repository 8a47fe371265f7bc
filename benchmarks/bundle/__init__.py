"""The GPU bundle. `pack` fills it, and `run` is its one command on the machine with the card."""
