"""The engine: settings, checks, data, rewards, training and run folders."""
