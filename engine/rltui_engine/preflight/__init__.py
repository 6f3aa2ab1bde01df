"""The check before launch: facts, rules and fixes."""
