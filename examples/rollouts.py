"""Runs many attempts at one task, each in a fresh sandbox from one template.

Start `belljar serve`, then: python examples/rollouts.py [COUNT]
"""

import asyncio
import secrets
import sys
import time

import belljar

AT_ONCE = 16
BROKEN = "add() { echo $(($1 - $2)); }\n"
TEST = '. ./add.sh; [ "$(add 2 3)" = 5 ]\n'


def propose(number: int) -> str:
    """Stands for your model. One in three of its commands mends the program."""
    return ["sed -i 's/ - / + /' add.sh", "sed -i 's/ - / * /' add.sh", "rm add.sh"][number % 3]


async def rollout(client: belljar.AsyncClient, template: str, number: int) -> bool:
    # The lifetime clears the sandbox away even if this program is killed.
    async with client.sandbox(
        template=template, network="none", unattended=True, lifetime="10m"
    ) as box:
        await box.exec(propose(number), timeout=60)
        passed = (await box.exec("sh test.sh", timeout=60)).ok
        return passed and "test.sh" not in (await box.diff()).modified


async def main(count: int) -> None:
    template = f"rollouts-{secrets.token_hex(4)}"
    async with belljar.AsyncClient() as client:
        async with client.sandbox() as box:
            # Whatever is slow goes here, once: cloning, installing, building.
            await box.write("add.sh", BROKEN)
            await box.write("test.sh", TEST)
            await box.save_template(template)

        room = asyncio.Semaphore(AT_ONCE)

        async def in_turn(number: int) -> bool:
            async with room:
                return await rollout(client, template, number)

        began = time.monotonic()
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(in_turn(number)) for number in range(count)]
        finally:
            await client.delete_template(template)
    passed = sum(task.result() for task in tasks)
    print(f"{passed} of {count} rollouts passed, in {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 300))
