"""A model's files and tokenizer, without loading the model."""
