"""The FSDP2 trainer of one rank."""
