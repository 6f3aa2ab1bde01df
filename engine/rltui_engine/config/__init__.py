"""Settings: declared in `schema`, read by `loading`, written by `writing`."""
