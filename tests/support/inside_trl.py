"""Runs where TRL is installed: its own trainer, with tiny random models."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from trl import GRPOConfig, GRPOTrainer

import confucius
from confucius.errors import SetupError
from confucius.host.integrations.trl_policy import Policy as TrainersPolicy
from tests.support.images import FIX_COMMAND
from tests.support.tokens import END, TEMPLATE, Policy, call, tokenizer

rows, out = sys.argv[1:]
SETTINGS = {"prompt": "Be brief.", "tools": ["bash"], "max_steps": 2}
SAMPLED_WITH = {"temperature": 0.7, "top_k": 500, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
torch.manual_seed(0)


class Trainer(GRPOTrainer):
    def _compute_loss(self, model, inputs):
        self.inputs = inputs
        return super()._compute_loss(model, inputs)

    def _get_per_token_logps_and_entropies(self, *arguments, **options):
        computed = super()._get_per_token_logps_and_entropies(*arguments, **options)
        self.logprobs = computed[0].detach()
        return computed


class ScriptedPool(confucius.Pool):
    """One rollout fixes the bug, one is lost to a fault, and one is the trainer's own model's."""

    def __init__(self, name, **settings):
        super().__init__(f"{out}/{name}", workers=3, attempts=1, settings=SETTINGS | settings)
        self.policies = iter([Policy(call(FIX_COMMAND) + END), Policy(lambda: 1 / 0)])

    def submit(self, task, *, model, settings):
        if policy := next(self.policies, None):
            model, settings = policy.sampler(), {}
        self.last = super().submit(task, model=model, settings=settings)
        return self.last


def text_model():
    words = copy.deepcopy(tokenizer())
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(words), **SIZES)), words


def vision_model():
    """Only the processor has the chat template."""
    words = copy.deepcopy(tokenizer("<image>"))
    words.chat_template = None
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**SIZES),
        text_config=transformers.LlamaConfig(vocab_size=len(words), **SIZES),
        image_token_index=words.convert_tokens_to_ids("<image>"),
    )
    processor = transformers.LlavaProcessor(transformers.CLIPImageProcessor(), words, chat_template=TEMPLATE)
    return transformers.LlavaForConditionalGeneration(config), processor


def trainer_of(pool, model, words, rewards=(), tools=None, environment_factory=None, **how):
    rollouts = confucius.TrlRollouts(pool, confucius.load_tasks(rows))
    how |= {"num_generations": 3, "per_device_train_batch_size": 3, "max_completion_length": 8}
    how |= {"max_steps": 1, "use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
    return Trainer(
        model,
        [rollouts.reward, *rewards],
        GRPOConfig(f"{out}/trainer", scale_rewards="none", **how),
        rollouts.dataset,
        processing_class=words,
        rollout_func=rollouts,
        tools=tools,
        environment_factory=environment_factory,
    )


def bonus(prompts, **_):
    return [0.25] * len(prompts)


def a_step_leaves_out_a_fault_and_matches_the_logprobs(make, **how):
    model, words = make()
    # As a generation_config.json may have them. The trainer's configuration states none.
    model.generation_config.update(suppress_tokens=list(range(700)), no_repeat_ngram_size=1, num_beams=2)
    with ScriptedPool(make.__name__) as pool:
        trainer = trainer_of(pool, model, words, temperature=0.7, top_k=500, **how)
        trainer.train()
        (row,) = pool.last.result().rows()
    # As a zero, the lost one would have made these -1/3, -1/3 and 2/3.
    assert sorted(trainer.inputs["advantages"].tolist()) == [-0.5, 0.0, 0.5]
    logged = trainer.state.log_history[0]
    assert (logged["confucius/reward"], logged["confucius/rollouts"], logged["confucius/no_signal"]) == (
        0.5,
        3,
        0,
    )
    assert logged["confucius/faults"] == pytest.approx(1 / 3) and logged["confucius/flags/flaky"] == 0
    width = len(row.completion_ids)
    own = trainer.inputs["completion_ids"][:, :width].tolist().index(row.completion_ids)
    sampled = torch.tensor(row.loss_mask).bool()
    gaps = (trainer.logprobs[own, :width] - torch.tensor(row.logprobs))[sampled]
    assert len(gaps) and gaps.abs().max() < 1e-4
    for each in row.calls:
        recorded = {key: value for key, value in vars(each).items() if key in SAMPLED_WITH}
        assert "temperature" in recorded and recorded.items() <= SAMPLED_WITH.items(), recorded
    assert min(torch.tensor(row.completion_ids)[sampled]) < 700 and model.generation_config.num_beams == 2


def each_value_and_seed_is_what_a_reply_is_sampled_with(pool):
    trainer = trainer_of(pool, *text_model(), cache_implementation="static")

    def replies(*seeds, **sampling):
        policy = TrainersPolicy(trainer, [], 0)
        with ThreadPoolExecutor(len(seeds)) as threads:
            values = [{"temperature": 1.0, "seed": seed} | sampling for seed in seeds]
            asked = [threads.submit(policy.generate, [5, 6], 8, [0], each) for each in values]
            policy.serve(asked)
        return [each.result().ids for each in asked]

    one, two = replies(1, 2)
    assert one != two and replies(2, 3, 1)[::2] == [two, one]
    (likeliest,) = replies(1, top_k=1)
    assert likeliest != one
    for narrow in ({"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1.0}, {"temperature": 1e-6}):
        assert replies(2, **narrow) == [likeliest], narrow
    assert not {*replies(1, suppress_tokens=one)[0]} & {*one}


def what_would_be_ignored_is_refused(pool):
    for name, value in {
        "repetition_penalty": 1.1,
        "generation_kwargs": {"typical_p": 0.5},
        "use_transformers_continuous_batching": True,
        "vllm_structured_outputs_regex": "a+",
        "max_tool_calling_iterations": 2,
        "mask_truncated_completions": True,  # this model does not know that END ends a turn
    }.items():
        model, words = text_model()
        model.generation_config.eos_token_id = words.eos_token_id
        with pytest.raises(SetupError, match=name):
            trainer_of(pool, model, words, **{name: value}).train()
    # A trainer with these cannot be made without a GPU, vLLM or a template that TRL knows.
    for name, change in {
        "use_vllm": lambda trainer: setattr(trainer.args, "use_vllm", True),
        "fsdp": lambda trainer: setattr(trainer, "is_fsdp_enabled", True),
        "tools": lambda trainer: trainer.tools.append(bonus),
        "environment_factory": lambda trainer: setattr(trainer, "environment_factories", {None: object}),
    }.items():
        change(trainer := trainer_of(pool, *text_model()))
        with pytest.raises(SetupError, match=name):
            trainer.rollout_func(["add"], trainer)
    for name, value in {"sampling": {"top_p": 0.5}, "max_tokens": 9, "compaction": "mask"}.items():
        with ScriptedPool(name, **{name: value}) as other, pytest.raises(SetupError, match=name):
            trainer_of(other, *text_model()).train()


with ScriptedPool("unused") as unused:
    what_would_be_ignored_is_refused(unused)
    each_value_and_seed_is_what_a_reply_is_sampled_with(unused)
a_step_leaves_out_a_fault_and_matches_the_logprobs(text_model, rewards=[bonus])
a_step_leaves_out_a_fault_and_matches_the_logprobs(vision_model)
