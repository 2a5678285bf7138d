"""A float64 model and a recording Trainer, run in this process or in several real ones."""

import json
import os
import signal
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from seqdm import Evaluator
from tests.processes import live_workers, on_ranks, run_script
from tests.support import make_module, read_json

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "enable_checkpointing": False,
}


class Model(LightningModule):
    def __init__(self, schedule=False, vocab_size=400):
        super().__init__()
        torch.manual_seed(0)
        self.schedule = schedule
        self.embedding = torch.nn.Embedding(vocab_size, 6, dtype=torch.float64)
        self.output = torch.nn.Linear(6, vocab_size, dtype=torch.float64)
        self.sums = torch.zeros(2, dtype=torch.float64)

    def forward(self, batch):
        states = self.embedding(batch.target_ids)
        if not batch.decoder_only:
            # A mean over the visible cells, which is NaN if a row has none.
            visible = ~batch.source_padding_mask[..., None]
            source = self.embedding(batch.source_ids)
            if batch.source_factors is not None:
                source = source + self.embedding(batch.source_factors).sum(2)
            states = states + ((source * visible).sum(1) / visible.sum(1))[:, None]
        return self.output(states.tanh())

    def summed_loss(self, batch):
        logits, labels = self(batch).flatten(0, 1), batch.labels.flatten()
        return torch.nn.functional.cross_entropy(logits, labels, reduction="sum")

    def training_step(self, batch, batch_idx):
        logits = self(batch)
        if batch.rejected is None:
            return batch.loss(logits)
        return batch.loss(logits) + self.preference_losses(batch).sum() * batch.pair_scale

    def preference_losses(self, batch):
        """CPO's, for each real row."""
        margins = batch.rejected.row_losses(self(batch.rejected)) - batch.row_losses(self(batch))
        return -torch.nn.functional.logsigmoid(0.1 * margins)[batch.indices >= 0]

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        sums = [self.summed_loss(batch).item(), batch.num_labels]
        self.sums += torch.tensor(sums, dtype=torch.float64)
        # Right except on every third pair's first token, so that BLEU is neither 0 nor 100.
        outputs = batch.labels.clone()
        outputs[batch.indices % 3 == 0, 0] = 70
        return outputs

    test_step = validation_step

    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        return batch.source_ids

    def on_validation_epoch_end(self):
        loss, labels = self.trainer.strategy.reduce(self.sums.to(self.device), None, "sum").tolist()
        self.val_loss, self.sums = loss / labels, torch.zeros_like(self.sums)
        self.log("val_loss", self.val_loss, sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.5)
        if not self.schedule:
            return optimizer
        steps = self.trainer.estimated_stepping_batches
        decay = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / (steps + 1))
        return [optimizer], [{"scheduler": decay, "interval": "step"}]

    def weights(self):
        return torch.cat([parameter.detach().flatten() for parameter in self.parameters()])


class Recorder(Callback):
    """Notes each update's pairs and each validation, and saves checkpoints at the named hooks."""

    def __init__(self, name, save_at=(), kill_at=None):
        self.name, self.save_at, self.kill_at = name, save_at, kill_at
        self.updates, self.validations, self.largest = defaultdict(list), [], 0

    def _save(self, trainer, hook):
        moment = f"{hook}-{trainer.current_epoch}-{trainer.fit_loop.batch_idx + 1}"
        if hook in self.save_at or moment in self.save_at:
            trainer.save_checkpoint(f"{self.name}-{moment}.ckpt")

    def on_train_epoch_start(self, trainer, model):
        self._save(trainer, "epoch_start")

    def on_train_batch_start(self, trainer, model, batch, batch_idx):
        if self.kill_at == [trainer.current_epoch, batch_idx]:
            os.kill(os.getpid(), signal.SIGKILL)
        pairs = zip(batch.corpus_ids.tolist(), batch.indices.tolist(), strict=True)
        self.updates[trainer.global_step] += [list(pair) for pair in pairs if pair[1] >= 0]
        width = max(batch.source_ids.size(1), batch.target_ids.size(1))
        self.largest = max(self.largest, len(batch) * width * (1 if batch.rejected is None else 2))
        self._save(trainer, "batch_start")

    def on_train_batch_end(self, trainer, model, *_):
        self._save(trainer, "batch_end")

    def on_validation_end(self, trainer, model):
        if not trainer.sanity_checking:
            self.validations.append(trainer.global_step)
            self._save(trainer, "validation_end")

    def on_train_epoch_end(self, trainer, model):
        self._save(trainer, "epoch_end")

    def on_fit_end(self, trainer, model):
        record = {
            "updates": self.updates,
            "validations": self.validations,
            "largest": self.largest,
            "val_loss": getattr(model, "val_loss", None),
            "scores": next(
                item for item in trainer.callbacks if isinstance(item, Evaluator)
            ).scores,
            "accumulation": trainer.accumulate_grad_batches,
        }
        Path(f"{self.name}.{trainer.global_rank}.json").write_text(json.dumps(record))
        if trainer.is_global_zero:
            np.save(f"{self.name}.npy", model.weights().double().cpu().numpy())


def fit(
    name, data, *, bare=False, trainer=None, resume=None, schedule=False, every=None, **recording
):
    """Train in this process, which may be one rank of several, and leave a record in a file."""
    callbacks = [Recorder(name, **recording), Evaluator(output_dir=f"{name}-outputs")]
    options = QUIET | {"max_epochs": 2} | (trainer or {})
    if every:
        saver = ModelCheckpoint(f"{name}-saved", "{step}", every_n_train_steps=every, save_top_k=-1)
        callbacks, options = [*callbacks, saver], options | {"enable_checkpointing": True}
    runner = Trainer(callbacks=callbacks, **options)
    module = make_module(**data)
    runner.fit(Model(schedule), module.train_dataloader() if bare else module, ckpt_path=resume)
    if "predict" in data:
        runner.test(Model(), module, verbose=False)
        runner.predict(Model(), module)
    return runner


def result(name):
    """The records of all ranks as one."""
    records = [read_json(path) for path in sorted(Path().glob(f"{name}.[0-9].json"))]
    updates = defaultdict(list)
    for record in records:
        for step, pairs in record["updates"].items():
            updates[int(step)] += map(tuple, pairs)
    return records[0] | {
        "updates": {step: sorted(pairs) for step, pairs in updates.items()},
        "weights": torch.from_numpy(np.load(f"{name}.npy")),
        "largest": max(record["largest"] for record in records),
    }


def run(name, data, **options):
    fit(name, data, **options)
    return result(name)


def fit_all(runs, devices):
    for options in runs:
        fit(**options | {"trainer": {"devices": devices} | options.get("trainer", {})})
        Path(f"{options['name']}.children").write_text(str(len(live_workers())))


def run_on(processes, runs, **options):
    """Do several runs in one process group."""
    return "".join(on_ranks(processes, fit_all, runs, processes, **options))


def run_as_script(devices, runs):
    """Leave starting the ranks to Lightning."""
    Path("runs.json").write_text(json.dumps(runs))
    return run_script(__file__, "runs.json", devices)


def assert_goes_on(resumed, whole, step):
    assert resumed["updates"] == {at: pairs for at, pairs in whole["updates"].items() if at >= step}
    assert (resumed["weights"] - whole["weights"]).abs().max() < 1e-9


def saved_step(path):
    return torch.load(path, weights_only=True)["global_step"]


if __name__ == "__main__":
    fit_all(read_json(sys.argv[1]), int(sys.argv[2]))
