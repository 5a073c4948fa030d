"""Array, hashing, compilation and calendar helpers that every package uses."""

# With Python's default, 20% of the time is spent on cycle detection in words and rows, which have none.
GC_ALLOCATION_THRESHOLD = 200_000
