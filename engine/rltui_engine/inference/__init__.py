"""Generation and evaluation, in training and on their own."""
