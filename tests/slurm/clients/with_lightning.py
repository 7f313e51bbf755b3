"""Trains on two nodes, and leaves saving, requeueing and resuming to Lightning."""

import lightning
import torch
from progress import wait_for_preemption


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def on_train_start(self):
        print(f"rank {self.global_rank} of {self.trainer.world_size} begins at step {self.global_step}", flush=True)

    def training_step(self, batch):
        if self.global_step == 5:
            wait_for_preemption(".", self.global_rank)
        return torch.nn.functional.mse_loss(self.layer(batch), batch.sum(1, keepdim=True))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


quiet = {"enable_progress_bar": False, "logger": False, "enable_checkpointing": False}
trainer = lightning.Trainer(accelerator="cpu", devices=1, num_nodes=2, strategy="ddp", max_steps=10, **quiet)
trainer.fit(Regression(), torch.utils.data.DataLoader(torch.randn(400, 4), batch_size=4))
print(f"rank {trainer.global_rank} ends at step {trainer.global_step}")
