"""A small model as the judge, with no server. The score is how much likelier it finds Yes than No."""

from functools import cache

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

QUESTION = 'Someone said: "{response}"\n\nDoes this person sound happy? Answer Yes or No.'


@cache
def load(name):
    return AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype="float32")


@torch.no_grad()
def cheerful(response, judge):
    tokenizer, model = load(judge)
    messages = [{"role": "user", "content": QUESTION.format(response=response)}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    logits = model(**inputs, logits_to_keep=1).logits[0, -1]
    yes, no = (tokenizer.encode(word, add_special_tokens=False)[0] for word in ("Yes", "No"))
    return torch.sigmoid(logits[yes] - logits[no]).item()
