"""The check before launch: facts, rules, the memory plan and fixes."""
