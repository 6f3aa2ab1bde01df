"""Starts, resumes, stops, exports and removes runs."""
