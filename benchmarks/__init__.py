"""Our speed beside other tools, each in its own environment. `make bench` runs every topic."""
