"""Worker processes: starting them through Ray, calling them, and watching them."""
