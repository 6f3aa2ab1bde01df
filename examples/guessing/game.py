"""An environment with state: the model guesses a number, and hears whether it is higher or lower."""

import re


class Guessing:
    def reset(self, secret, highest, **row):
        self.secret, self.guesses, self.is_found = int(secret), 0, False
        return f" It is from 1 to {highest}. Answer with a number alone."

    def respond(self, message):
        self.guesses += 1
        number = re.search(r"\d{1,9}", message)
        if not number:
            return "Answer with a number alone."
        self.is_found = int(number[0]) == self.secret
        if self.is_found:
            return None
        return "Higher." if self.secret > int(number[0]) else "Lower."

    def get_reward(self):
        return 1 / self.guesses if self.is_found else 0.0
