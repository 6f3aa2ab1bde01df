"""The training loop: publish the weights, take a batch of scored groups, and learn from it."""

from __future__ import annotations

from contextlib import closing

from rltui_engine.data.dataset import load_dataset
from rltui_engine.data.order import TrainingOrder, total_steps
from rltui_engine.jobs.agreement import PROBE_PROMPTS, check_agreement
from rltui_engine.jobs.context import JobContext, Outcome
from rltui_engine.jobs.episodes import EpisodeRunner
from rltui_engine.jobs.evaluation import evaluate
from rltui_engine.jobs.exchange import open_environment
from rltui_engine.jobs.learning import learn
from rltui_engine.jobs.recorder import Recorder
from rltui_engine.jobs.scheduler import Scheduler
from rltui_engine.jobs.source import GroupSource
from rltui_engine.user_algorithms.advantage import user_advantage


def train(context: JobContext) -> Outcome:
    config, progress, stop = context.config, context.progress, context.stop
    # Ray and the workers' imports are starting meanwhile.
    with (
        context.reward_pool() as rewards,
        user_advantage(config) as advantage,
        open_environment(config, context.tokenizer, rewards, lambda: progress.phase.step) as environment,
    ):
        tokenizer, dialogue = context.tokenizer, environment.dialogue if environment else None
        dataset = load_dataset(config, "train", tokenizer, dialogue)
        held_out = load_dataset(config, "eval", tokenizer, dialogue) if config.data.eval else None
        order, steps = TrainingOrder(dataset, config), total_steps(config, len(dataset))
        rewards.max_steps = steps
        recorder = Recorder(context, steps)
        trainer, rollouts = context.load_workers("train", recorder.start_checkpoint), context.rollouts
        episodes = EpisodeRunner(rollouts, tokenizer, config.seed, environment)
        scheduler = Scheduler(config, steps, progress.step, recorder.place)
        source = GroupSource(context, order, episodes, rewards, scheduler)
        check_agreement(trainer, episodes, order.take(recorder.place.position, PROBE_PROMPTS), progress)

        def publish_weights(step: int) -> None:
            progress.begin_phase("sync", step)
            rollouts.update_weights(progress.step)

        def run_eval() -> bool:
            """Returns False if a stop cut it short."""
            if held_out is None:
                return True
            if stop.is_set():
                return False
            publish_weights(progress.step)
            if event := evaluate(context, episodes, held_out, rewards, go_on=lambda _: not stop.is_set()):
                recorder.record_eval(trainer, event)
            return event is not None

        def is_eval_due() -> bool:
            step = progress.step
            return step < steps and _is_due(step, config.eval.every) if step else config.eval.before_training

        with recorder.saving_on_failure(trainer), closing(source):
            if is_eval_due() and not recorder.start_is_evaluated:
                run_eval()
            while progress.step < steps and not stop.is_set():
                step = progress.step + 1
                progress.reset_clock()
                publish_weights(step)
                batch = source.next_batch(step)
                if batch is None:
                    break
                result = learn(trainer, batch.groups, step, steps, progress, advantage)
                recorder.record_step(trainer, step, batch, result)
                if _is_due(step, config.checkpoint.every):
                    recorder.checkpoint(trainer)
                if is_eval_due():
                    run_eval()

            recorder.checkpoint(trainer)
            return Outcome("completed" if progress.step >= steps and run_eval() else "stopped", progress.step)


def _is_due(step: int, every: int) -> bool:
    return every > 0 and step % every == 0
