"""Speed and fault figures: `make bench` and `make chaos`."""
