"""Training: the loop in the driver, and the FSDP trainer in each worker."""
