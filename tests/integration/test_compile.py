import torch
from lightning.pytorch import Callback, Trainer

from tests.harness import QUIET, Model
from tests.support import module_of, random_pairs


def test_buckets_bound_the_shapes_and_nothing_recompiles_in_the_second_epoch():
    graphs, after_epoch, shapes = [], [], set()

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    class Watch(Callback):
        def on_train_batch_start(self, trainer, model, batch, batch_idx):
            shapes.add((batch.source_ids.shape, batch.target_ids.shape))

        def on_train_epoch_end(self, *_):
            after_epoch.append(len(graphs))

    batching = {"bucket_width": 8, "max_tokens": 150, "tokens_per_update": 400}
    module = module_of(random_pairs(300, longest=20), batching=batching, filters={"max_length": 32})
    model = Model()
    model.forward = torch.compile(model.forward, backend=backend, dynamic=False, fullgraph=True)
    Trainer(max_epochs=2, callbacks=[Watch()], **QUIET).fit(model, module)
    assert 1 < len(shapes) <= len(module.loader().fingerprint["buckets"])
    assert after_epoch == [len(shapes)] * 2
