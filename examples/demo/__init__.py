"""What `make demo` runs: a server process, and a client that sends it a folder."""
