"""Steady load from a provider that retries until it gets a 2xx, and resends a fifth of its events anyway."""

import asyncio
import itertools
import random
import re
import time
from collections.abc import Callable

from chaos import events
from chaos.ledger import Ledger
from chaos.system import Replica, System
from harness import webhooks
from harness.outcome import require

RESENT = 0.2
MEAN_RESEND_DELAY, MAX_RESEND_DELAY = 3.0, 10.0
RESENDERS = 16
GIVE_UP = 10
RETRY_DELAY = 0.05
MAX_BAD_REPLIES = 1000
# After a stall, a lane catches up at no more than this many times its rate.
CATCH_UP = 3

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Connection:
    """Just enough HTTP to be cheap: the load shares its cores with three brokers and four replicas."""

    def __init__(self, replica: Replica, ledger: Ledger, system: System) -> None:
        self.replica, self.ledger, self.system = replica, ledger, system
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._life: int | None = None

    async def deliver(self, event: int) -> None:
        while not await self._attempt(event):
            require(
                len(self.ledger.bad_replies) < MAX_BAD_REPLIES, f"too many bad replies: {self.ledger.bad_replies[:3]}"
            )
            await asyncio.sleep(RETRY_DELAY)

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
        self._streams = None

    async def _attempt(self, event: int) -> bool:
        # Requests go on while a replica drains or starts, since a 2xx is binding then too.
        life, start = self.replica.life, time.monotonic()
        if life and life != self._life:
            self.close()
            self._life = life
        try:
            async with asyncio.timeout(GIVE_UP):
                status, reply = await self._exchange(events.webhook(event))
        except (OSError, EOFError) as error:
            self.close()
            status, reply = 0, repr(error).encode()

        accepted = 200 <= status < 300
        if accepted:
            self.ledger.accepted(event, webhooks.answered_id(reply))
        if life and life == self.replica.life:
            request = f"event {event} to {self.replica.process.name} at {self.system.elapsed():.1f} s"
            self.ledger.timed(request, time.monotonic() - start)
            if not accepted:
                self.ledger.bad_replies.append(f"{request}: {status or 'no reply'} {reply.decode(errors='replace')}")
        elif life and not accepted:
            self.ledger.interrupted += 1
        return accepted

    async def _exchange(self, webhook: webhooks.Webhook) -> tuple[int, bytes]:
        if not self._streams or self._streams[0].at_eof():
            self.close()
            self._streams = await asyncio.open_connection("127.0.0.1", self.replica.process.port)
        reader, writer = self._streams
        writer.write(webhook.on_the_wire())
        reply = await reader.readuntil(b"\r\n\r\n")
        length = _LENGTH.search(reply)
        return int(reply[9:12]), await reader.readexactly(int(length[1]) if length else 0)


class Load:
    """Sends `count` events at `rate` a second, and more for as long as `faults_left` says so."""

    def __init__(self, system: System, seed: int, count: int, rate: int, faults_left: Callable[[], bool]) -> None:
        self.system, self.seed, self.count, self.rate, self.faults_left = system, seed, count, rate, faults_left
        self.ledger = Ledger()
        self._serves = system.all("serve")
        self._resends: list[asyncio.Queue[int]] = [asyncio.Queue() for _ in self._serves]
        self._resends_planned = 0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            resenders = [tasks.create_task(self._resend(n)) for n in range(len(self._serves)) for _ in range(RESENDERS)]
            await asyncio.wait([tasks.create_task(self._lane(lane)) for lane in range(events.LANES)])
            while self.ledger.resent < self._resends_planned:
                await asyncio.sleep(RETRY_DELAY)
            for resender in resenders:
                resender.cancel()

    async def _lane(self, lane: int) -> None:
        chance = random.Random(f"{self.seed}/{lane}")
        home = lane % len(self._serves)
        connection = Connection(self._serves[home], self.ledger, self.system)
        due = 0.0
        for event in itertools.count(lane, events.LANES):
            if event >= self.count and not self.faults_left():
                break
            due = max(event / self.rate, due + events.LANES / self.rate / CATCH_UP)
            await asyncio.sleep(due - self.system.elapsed())
            due = self.system.elapsed()
            await connection.deliver(event)
            if chance.random() < RESENT:
                self._plan_resend(event, home, chance)
        connection.close()

    def _plan_resend(self, event: int, home: int, chance: random.Random) -> None:
        # Only an event with a successor crosses over, so the promise about each entity's last event always applies.
        earlier = events.previous(event)
        replica = home
        if earlier is not None:
            event = earlier
            # Mostly to another replica, since the first would answer from its cache and spare the relay.
            if chance.random() < 0.75:
                replica = (home + 1) % len(self._serves)
                self.ledger.crossed.add(event)
        delay = min(chance.expovariate(1 / MEAN_RESEND_DELAY), MAX_RESEND_DELAY)
        asyncio.get_running_loop().call_later(delay, self._resends[replica].put_nowait, event)
        self._resends_planned += 1

    async def _resend(self, replica: int) -> None:
        connection = Connection(self._serves[replica], self.ledger, self.system)
        try:
            while True:
                await connection.deliver(await self._resends[replica].get())
                self.ledger.resent += 1
        finally:
            connection.close()
