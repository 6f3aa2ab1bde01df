"""The training loop. It runs in the driver, and sees the workers only through `Workers`."""

from __future__ import annotations

from rltui_engine.data.dataset import load_dataset
from rltui_engine.data.order import TrainingOrder, total_steps
from rltui_engine.jobs.alerts.raising import Alerts
from rltui_engine.jobs.bookkeeping import Bookkeeper
from rltui_engine.jobs.context import JobContext, Outcome
from rltui_engine.jobs.evaluation import evaluate
from rltui_engine.jobs.step import Stepper
from rltui_engine.models.files import model_folder
from rltui_engine.models.tokenizer import load_tokenizer
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.workers.handles import Workers


def train(context: JobContext) -> Outcome:
    config, events, stop = context.config, context.events, context.stop
    workers = Workers(context.workers, config)
    with RewardPool(config) as rewards:
        # Ray and the workers' imports are starting meanwhile.
        tokenizer = load_tokenizer(config.model)
        dataset = load_dataset(config, "train", tokenizer)
        held_out = load_dataset(config, "eval", tokenizer) if config.data.eval else None
        order, steps = TrainingOrder(dataset, config), total_steps(config, len(dataset))
        books = Bookkeeper(context, workers)
        books.announce_start(steps)
        model_folder(config.model, "weights")  # downloaded once here, not by every worker
        books.load_workers()

        stepper, alerts = Stepper(context, workers, tokenizer, rewards, steps), Alerts(config, events)

        def run_eval() -> bool:
            """False if a stop cut it short."""
            if held_out is None:
                return True
            if not stop.is_set():
                metrics = evaluate(
                    config, workers, held_out, tokenizer, rewards, books.step, lambda _: not stop.is_set()
                )
                if not stop.is_set():
                    events.emit("eval", step=books.step, metrics=metrics)
            return not stop.is_set()

        if books.step == 0 and config.eval.before_training:
            run_eval()
        while books.step < steps and not stop.is_set():
            step = books.step + 1
            result = stepper.run(step, order.take(books.position, config.train.prompts_per_step))
            if result is None:
                break
            books.record(result)
            alerts.after_step(step, result.metrics, result.groups)
            if _is_due(step, config.checkpoint.every):
                books.checkpoint()
            if step < steps and _is_due(step, config.eval.every):
                run_eval()

        books.checkpoint()
        return Outcome("completed" if books.step >= steps and run_eval() else "stopped", books.step)


def _is_due(step: int, every: int) -> bool:
    return every > 0 and step % every == 0
