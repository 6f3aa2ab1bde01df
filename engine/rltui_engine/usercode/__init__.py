"""Users' code: loading it, a launch's copy of it, and the processes in which it runs."""
