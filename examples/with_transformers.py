"""Hugging Face's Trainer, resuming after a preemption. The lines that Allot needs are marked.

allot run -- python with_transformers.py
"""

import time

import torch
import transformers
from transformers.trainer_utils import get_last_checkpoint

import allot

job = allot.ThisJob()  # Allot


class SaveAndStop(transformers.TrainerCallback):  # Allot
    def on_step_end(self, args, state, control, **_):
        must_stop = torch.tensor([int(job.must_stop)], device=args.device)
        if trainer.accelerator.gather(must_stop).any():
            control.should_save = control.should_training_stop = True


class Commentary(transformers.TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        print(f"attempt {job.attempt} begins at step {state.global_step}")

    def on_step_end(self, args, state, control, **_):
        time.sleep(0.05)  # In the place of a larger model.
        if state.global_step % 10 == 0:
            print(f"step {state.global_step}")


transformers.set_seed(0)
shape = {"vocab_size": 64, "n_positions": 16, "n_embd": 32, "n_layer": 1, "n_head": 2}
trainer = transformers.Trainer(
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**shape, bos_token_id=0, eos_token_id=0)),
    transformers.TrainingArguments(str(job.checkpoint_dir), max_steps=200, save_total_limit=2, disable_tqdm=True),
    train_dataset=[{"input_ids": row, "labels": row} for row in torch.randint(64, (800, 16))],
    callbacks=[SaveAndStop(), Commentary()],
)
trainer.train(resume_from_checkpoint=get_last_checkpoint(job.checkpoint_dir))  # Allot
print(f"ended at step {trainer.state.global_step}")
