"""A model that transformers shards as it loads it gets the gradient and scores of one process."""

import json
from pathlib import Path

import pytest
import torch

from seqdm import SeqdmError
from tests.examples import write_data
from tests.hf_trainer.test_training import one_step
from tests.integration.test_hf_trainer import assert_same, model_of, module_of, transformers
from tests.processes import on_ranks

distributed = pytest.importorskip("transformers.distributed")
if not hasattr(transformers.PreTrainedModel, "is_distributed_loading_by_transformers"):
    pytest.skip("This transformers has no FSDP of its own.", allow_module_level=True)
pytestmark = pytest.mark.xdist_group("loops")


def load(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64, **options)


def train(folder, ranks):
    sharding = {"distributed_config": distributed.DistributedConfig(fsdp_size=ranks)}
    model = load("start", **sharding if ranks > 1 else {})
    model.lm_head.requires_grad_(False)  # so that its sharded rows are searched for the stop token
    trainer = one_step(model, module_of("decoder_only", val="data/train"), max_steps=4)
    trainer.train()
    scores = trainer.evaluate(max_new_tokens=2)
    trainer.save_model(folder)
    if trainer.is_world_process_zero():
        Path(f"{folder}.json").write_text(json.dumps(scores))
    if ranks > 1:
        assert isinstance(model, torch.distributed.fsdp.FSDPModule)
        torch.distributed.barrier()


def test_two_ranks_under_fsdp_end_as_one_process_does():
    write_data()
    config = transformers.LlamaConfig(
        vocab_size=module_of("decoder_only").vocab_size,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        eos_token_id=9,
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained("start")
    train("whole", 1)
    on_ranks(2, train, "sharded", 2)
    assert_same(load("sharded").state_dict(), load("whole").state_dict())
    whole, sharded = (json.loads(Path(f"{name}.json").read_text()) for name in ("whole", "sharded"))
    assert sharded == pytest.approx(whole)


def test_pipeline_parallelism_is_refused():
    write_data()
    model = model_of(module := module_of())
    model.config.distributed_config = distributed.DistributedConfig(pp_size=2)
    with pytest.raises(SeqdmError, match=r"pipeline.*fsdp_size"):
        one_step(model, module)
