"""Trains with TRL, in TRL's own environment: trl_job.py JOB.json. Writes its figures to `result`."""

import json
import sys
import time
import zlib
from pathlib import Path

import torch
import trl
from datasets import Dataset
from transformers import LogitsProcessorList, TrainerCallback


def varied(completions, **columns):
    return [zlib.crc32(each[0]["content"].encode()) % 100 / 100 for each in completions]


def exact(completions, answer, **columns):
    return [
        float(each[0]["content"].strip() == right) for each, right in zip(completions, answer, strict=True)
    ]


class Trainer(trl.GRPOTrainer):
    generating = 0.0

    def _generate_and_score_completions(self, *args, **kwargs):
        start = time.perf_counter()
        result = super()._generate_and_score_completions(*args, **kwargs)
        self.generating += time.perf_counter() - start
        return result


def end_at(trainer, lengths):
    """Makes each step's responses end after these numbers of tokens, and no sooner."""
    generate, steps, ends = trainer.model.generate, iter(lengths), list(trainer.eos_token_ids)

    def generate_exactly(**arguments):
        last_place = torch.tensor(next(steps)) + arguments["input_ids"].shape[1] - 1

        def steer(ids, scores):
            is_last = last_place == ids.shape[1]
            scores[:, ends] = -torch.inf
            scores[is_last] = -torch.inf
            scores[is_last, trainer.processing_class.eos_token_id] = 0
            return scores

        return generate(**arguments, logits_processor=LogitsProcessorList([steer]))

    trainer.model.generate = generate_exactly


class Stopwatch(TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_step_begin(self, *args, **kwargs):
        self.start = time.perf_counter()

    def on_step_end(self, *args, **kwargs):
        self.steps.append(time.perf_counter() - self.start)


@torch.no_grad()
def accuracy(trainer, rows, tokens):
    """Greedy, all rows in one batch."""
    tokenizer = trainer.processing_class
    texts = tokenizer.apply_chat_template(
        [row["prompt"] for row in rows], add_generation_prompt=True, tokenize=False
    )
    batch = tokenizer(texts, return_tensors="pt", padding=True, padding_side="left", add_special_tokens=False)
    output = trainer.model.eval().generate(**batch, max_new_tokens=tokens, do_sample=False, use_cache=True)
    answers = tokenizer.batch_decode(output[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
    return sum(text.strip() == row["answer"] for text, row in zip(answers, rows, strict=True)) / len(rows)


def main():
    job = json.loads(Path(sys.argv[1]).read_text())
    settings = trl.GRPOConfig(
        output_dir=job["folder"],
        max_steps=job["steps"],
        num_generations=8,
        per_device_train_batch_size=8,
        gradient_accumulation_steps=4,
        max_completion_length=job["tokens"],
        learning_rate=job["lr"],
        lr_scheduler_type="constant",
        beta=0.0,
        gradient_checkpointing=False,
        bf16=False,
        use_cpu=True,
        model_init_kwargs={"dtype": "float32"},
        save_strategy="no",
        logging_steps=1,
        report_to="none",
        seed=0,
        shuffle_dataset="lengths" not in job,
    )
    stopwatch, rows = Stopwatch(), Dataset.from_list(job["train"])
    trainer = Trainer(job["model"], exact if job["eval"] else varied, settings, rows, callbacks=[stopwatch])
    if "lengths" in job:
        end_at(trainer, job["lengths"])
    evals = [accuracy(trainer, job["eval"], job["tokens"])] if job["eval"] else []
    trainer.train()
    evals += [accuracy(trainer, job["eval"], job["tokens"])] if job["eval"] else []
    log = [entry for entry in trainer.state.log_history if "reward" in entry]
    result = {
        "name": f"TRL {trl.__version__}",
        "step": sum(stopwatch.steps) / job["steps"],
        "generate": trainer.generating / job["steps"],
        "tokens": sum(entry["completions/mean_length"] for entry in log) / len(log),
        "rewards": [entry["reward"] for entry in log],
        "evals": evals,
    }
    Path(job["result"]).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
