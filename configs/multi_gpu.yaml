# An overlay: --config configs/wmt14.yaml --config configs/multi_gpu.yaml
# With tokens_per_update set, the updates are those of the one-device run.
trainer:
  accelerator: gpu
  devices: -1
  strategy: ddp
  precision: bf16-mixed
  callbacks:
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args:
        every_n_train_steps: 1000
        save_last: true
