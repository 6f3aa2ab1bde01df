"""Machines that runs live on: this one or an SSH host, behind the interface in `base`."""
