"""From files and built-in tasks to tokenised prompts, in a seeded order."""
