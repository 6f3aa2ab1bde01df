"""A teacher's log-probabilities reach the gradient as the plain computation has them."""

import pytest

from tests.support.engine import engine_config, relative_error, run_loop, series
from tests.support.tiny_models import VOCABULARY, load_model, write_model
from tests.trainer.test_gradients import REWARDS, TEMPERATURE, engine_gradients, make_samples, on_policy

pytestmark = pytest.mark.slow


def plain_distillation(student, teacher, coef):
    """The gradient beside GRPO's, and the mean log-ratio, one whole sequence at a time."""
    import torch

    def logprobs(model, sample):
        logits = model(torch.tensor([sample.prompt_ids + sample.response_ids])).logits[0]
        policy = torch.distributions.Categorical(logits=logits[len(sample.prompt_ids) - 1 : -1] / TEMPERATURE)
        return policy.log_prob(torch.tensor(sample.response_ids))

    student, teacher = (load_model(each, attn_implementation="eager").eval() for each in (student, teacher))
    total, ratios = 0, []
    for group, rewards in zip(make_samples(), REWARDS, strict=True):
        scored = torch.tensor([reward for reward in rewards if reward is not None])
        for sample, reward in zip(group, rewards, strict=True):
            if reward is not None:
                own = logprobs(student, sample)
                ratios.append((own - logprobs(teacher, sample)).detach())
                total -= (((reward - scored.mean()) / (scored.std() + 1e-6) - coef * ratios[-1]) * own).sum()
    ratios = torch.cat(ratios)
    (total / len(ratios)).backward()
    return {
        f"policy.model.{name}": each.grad.numpy() for name, each in student.named_parameters()
    }, ratios.mean()


@pytest.mark.parametrize(("workers", "family"), [(1, "qwen3"), (2, "qwen3"), (2, "gpt2")])
def test_the_gradient_is_the_plain_one(tiny_model, tmp_path, workers, family):
    """The teacher is deeper, of another family, and has a vocabulary that is padded further."""
    depth = {"n_layer": 3} if family == "gpt2" else {"num_hidden_layers": 3}
    teacher = write_model(tmp_path, family, vocab_size=VOCABULARY + 64, **depth)
    settings = {
        "algorithm.teacher": str(teacher),
        "algorithm.teacher_coef": 0.7,
        "train.micro_batch_tokens": 40,
    }
    [gradient], lesson = engine_gradients(on_policy(tiny_model(), workers, settings))
    expected, kl = plain_distillation(tiny_model(), teacher, 0.7)
    assert relative_error(gradient, expected) < 1e-4
    assert relative_error(gradient, plain_distillation(tiny_model(), teacher, 0)[0]) > 0.1
    assert lesson.metrics["policy/teacher_kl"] == pytest.approx(kl, abs=1e-4)


def test_groups_of_one_learn_from_the_teacher_alone(tmp_path):
    """A sixth of this student's ids lie beyond the teacher's vocabulary, and it samples them too."""
    student = write_model(tmp_path / "student", vocab_size=VOCABULARY + 64)
    teacher = write_model(tmp_path / "teacher", "qwen2", initializer_range=0.1)
    settings = {"algorithm.teacher": str(teacher), "reward.functions": [], "rollout.group_size": 1}
    settings |= {"train.steps": 3, "train.prompts_per_step": 16}
    outcome, events = run_loop(engine_config(student, 1, settings), tmp_path / "run")
    assert outcome.status == "completed"
    assert all(norm > 0 for norm in series(events, "policy/grad_norm"))
    assert all(kl > 0 for kl in series(events, "policy/teacher_kl"))
    assert [event["code"] for event in events if event["type"] == "alert"] == ["responses-truncated"]
