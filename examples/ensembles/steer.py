"""A model steers a simulation: each result changes what is tried next.

python steer.py                                             on this machine
allot ensemble steer --replicas 4 --gpus 0 -- python steer.py
"""

import asyncio
import math
import random

import allot

TRIALS = 400


def simulate(temperature: float) -> float:
    """Stands in for something dear. The yield peaks at 340 K."""
    return math.exp(-(((temperature - 340) / 60) ** 2))


async def search(executor: allot.Executor) -> float:
    loop, tried = asyncio.get_running_loop(), {500.0: 0.0}

    async def keep_one_slot_busy(trials: range) -> None:
        for trial in trials:
            guess = random.gauss(max(tried, key=tried.__getitem__), 100 * (1 - trial / TRIALS))
            tried[guess] = await loop.run_in_executor(executor, simulate, guess)

    await asyncio.gather(*(keep_one_slot_busy(range(slot, TRIALS, executor.slots)) for slot in range(executor.slots)))
    return max(tried, key=tried.__getitem__)


if __name__ == "__main__":
    with allot.Executor() as executor:
        print(f"The best temperature is {asyncio.run(search(executor)):.0f} K.")
