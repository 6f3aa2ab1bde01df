"""The worker that Ray wraps, and the driver's torch-free handles on all of them."""
