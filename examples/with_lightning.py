"""Lightning, resuming after a preemption. The lines that Allot needs are marked.

allot run --stop-signal USR1 -- python with_lightning.py

Every process of a job gets the signal. SIGTERM would kill the loader's workers, and with them the save.
"""

import time

import lightning
import torch

import allot

job = allot.ThisJob()  # Allot
last = job.checkpoint_dir / "last.ckpt"  # Allot


class SaveAndStop(lightning.Callback):  # Allot
    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop |= trainer.strategy.reduce_boolean_decision(job.must_stop, all=False)

    def on_train_end(self, trainer, _):
        trainer.save_checkpoint(last)


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 1)

    def on_train_start(self):
        print(f"attempt {job.attempt} begins at step {self.global_step}")

    def training_step(self, batch):
        time.sleep(0.05)  # In the place of a larger model.
        if self.global_step % 10 == 9:
            print(f"step {self.global_step + 1}")
        return torch.nn.functional.mse_loss(self.layer(batch), batch.sum(1, keepdim=True))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


loader = torch.utils.data.DataLoader(torch.randn(3200, 16), batch_size=32, num_workers=1)
trainer = lightning.Trainer(
    max_steps=200, callbacks=[SaveAndStop()], enable_checkpointing=False, enable_progress_bar=False, logger=False
)
trainer.fit(Regression(), loader, ckpt_path=last if last.exists() else None)  # Allot: ckpt_path
print(f"ended at step {trainer.global_step}")
