"""A deployment with a past, which came through its real roles."""

import http.client
import subprocess
import uuid
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing

from bench.admin import await_indexed
from bench.pacer import post_paced
from bench.rig import Rig
from harness import payloads, webhooks
from harness.admin import TOKEN, Api
from harness.endpoints import Receiver
from harness.hook import Deployment, Role, binary
from harness.outcome import require, wait_for

TIMEOUT = 600
# Above what the sender reaches, so it posts as fast as it is answered.
UNPACED = 1e6
# What a usual deployment has, beside its events.
SOURCES, ENDPOINTS, UNUSABLE, LARGE_MEMBERS = 3, 10, 20, 2_000
# Events of the type `rare`, at any size.
RARE = 20
SMALL = payloads.small()

MENDED_SOURCE = """
[sources.mended]
type = "{body.type}"
id = "{body.id}"
verify = { header = "X-Hub-Signature-256", prefix = "sha256=", signed = "{body}" }
"""


def post(port: int, requests: Sequence[webhooks.Webhook]) -> None:
    post_paced(port, [request.on_the_wire() for request in requests], UNPACED)


def fresh(count: int, kind: str = "unwanted") -> list[webhooks.Webhook]:
    """Small events that no deployment has seen. By default no endpoint takes them."""
    batch = uuid.uuid4().hex
    return [webhooks.github(f"{batch}-{n}", kind, SMALL[n % len(SMALL)][1]) for n in range(count)]


class Site:
    """Each type has an endpoint of its name. `failing` answers 404, `held` is paused, and the others accept."""

    def __init__(self, rig: Rig, stack: ExitStack, receiver: Receiver, usual_events: int, scale: int) -> None:
        self.rig, self.receiver, self.scale, self.events = rig, receiver, scale, usual_events * scale
        self.sources = ["github", *(f"github{n}" for n in range(1, SOURCES * scale))]
        self.endpoints = ["rare", "failing", "held", "bulk", *(f"other{n}" for n in range(ENDPOINTS * scale - 4))]
        self.counts = Counter(map(self._kind, range(self.events)))
        self.unusable = UNUSABLE * scale
        members = [{"id": n, "title": f"the member with the number {n}"} for n in range(LARGE_MEMBERS * scale)]
        self.large = webhooks.github("large", "large", payloads.compact({"members": members}))

        self.hook = stack.enter_context(self.deployment())
        self.roles = {name: self.hook.role(name) for name in ("serve", "relay", "deliver", "admin")}
        # Only serve has the mistake, so what it found unusable can be ingested again.
        self.roles["serve"].env["HOOK_SOURCES__MENDED__TYPE"] = "{body.absent}"
        for role in self.roles.values():
            stack.enter_context(role)
        for role in self.roles.values():
            role.await_ready()
        self.admin_url = f"http://127.0.0.1:{self.roles['admin'].port}"
        self._create_endpoints()
        self._post_refused()
        self.large_id = self.post(self.large)
        self._post_events()
        self._await_settled()
        # From the middle of the topics.
        self.provider_id = f"delivery-{self.events // RARE * (RARE // 2)}"
        self.event_id: str = self.api().get("events", q=self.provider_id)["items"][0]["id"]
        self.held_id: str = self.api().get("events", type="held.*")["items"][0]["id"]
        self.letter_id: str = self.api().get("dead-letters", source="mended")["items"][0]["id"]

    def describe(self) -> str:
        return (
            f"{self.events:,} events, {len(self.sources)} sources, {len(self.endpoints)} endpoints, "
            f"{self.counts['failing']:,} failed and {self.counts['held']:,} pending deliveries, "
            f"{self.unusable} unusable requests, a large body of {len(self.large.body):,} bytes"
        )

    def deployment(self) -> Deployment:
        """One with these sources, and no topics yet."""
        hook = Deployment(
            self.rig.kafka,
            self.rig.directory,
            (*self.sources, "mended"),
            HOOK_ADMIN__TOKEN=TOKEN,
            HOOK_SECRET_KEY="5e" * 32,
            HOOK_DELIVER__ALLOW_NETWORKS="127.0.0.1/32",
        )
        accounts = "".join(f'[sources.{name}]\nprovider = "github"\n' for name in self.sources[1:])
        (hook.directory / "hook.toml").write_text(accounts + MENDED_SOURCE)
        return hook

    def api(self) -> Api:
        return Api(self.roles["admin"].port)

    def url(self, endpoint: str) -> str:
        return f"http://127.0.0.1:{self.receiver.port}/{'nowhere' if endpoint == 'failing' else 'sound'}/{endpoint}"

    def post(self, webhook: webhooks.Webhook, serve: Role | None = None) -> str:
        with webhooks.Sender((serve or self.roles["serve"]).port) as sender:
            return sender.post(webhook)

    def command_env(self) -> dict[str, str]:
        """The settings of a shell beside the running roles."""
        return self.hook.env | {
            "HOOK_ADMIN__URL": self.admin_url,
            "HOOK_SERVE__LISTEN": f"127.0.0.1:{self.roles['serve'].port}",
            "HOOK_OPS_LISTEN": f"127.0.0.1:{self.roles['serve'].ops_port}",
        }

    def run(self, *arguments: str, **variables: str) -> str:
        """What a command prints, which must succeed."""
        command, env = [binary(), *arguments], self.command_env() | variables
        done = subprocess.run(command, env=env, cwd=self.hook.directory, capture_output=True, timeout=TIMEOUT)
        require(done.returncode == 0, f"hook {' '.join(arguments)} failed:\n{done.stderr.decode()}")
        return done.stdout.decode()

    def await_replay(self, replay_id: str, state: str = "queued", finished: bool = True) -> None:
        api = self.api()

        def is_there() -> bool:
            wanted = (replay_id, state, finished)
            return any((each["id"], each["state"], each["finished"]) == wanted for each in api.get("replays"))

        wait_for(f"{replay_id} to be {state}", is_there, TIMEOUT, interval=0.01)

    def _kind(self, number: int) -> str:
        if number % (self.events // RARE) == 0:
            return "rare"
        if number % 50 == 1:
            return "failing"
        if number % 20 == 2:
            return "held"
        if number % 10 == 3:
            return "bulk"
        return self.endpoints[4 + number // 10 % (len(self.endpoints) - 4)]

    def _create_endpoints(self) -> None:
        api = self.api()
        for name in self.endpoints:
            api.call("POST", f"endpoints/{name}", {"url": self.url(name), "options": {"events": [f"*:{name}.*"]}})
        api.call("POST", "endpoints/held/pause")

    def _post_refused(self) -> None:
        bodies = (payloads.compact({"id": n, "type": "mended"}) for n in range(self.unusable))
        refused = [(webhooks.github("", "", body)._replace(source="mended"), 400) for body in bodies]
        refused += [(self.large._replace(source=source, body=b"{}"), 401) for source in self.sources]
        for webhook, status in refused:
            with closing(http.client.HTTPConnection("127.0.0.1", self.roles["serve"].port, timeout=60)) as connection:
                connection.request("POST", f"/webhook/{webhook.source}", webhook.body, webhook.headers)
                require(connection.getresponse().status == status, f"{webhook.source} did not answer {status}")

    def _post_events(self) -> None:
        def event(n: int) -> webhooks.Webhook:
            webhook = webhooks.github(f"delivery-{n}", self._kind(n), SMALL[n % len(SMALL)][1])
            return webhook._replace(source=self.sources[n // 100 % len(self.sources)])

        self.receiver.take()
        post(self.roles["serve"].port, [event(n) for n in range(self.events)])

    def _await_settled(self) -> None:
        api, accepted = self.api(), self.events - self.counts["failing"] - self.counts["held"]
        await_indexed(api, self.events + 1)

        def is_settled() -> bool:
            overview = api.get("overview")
            return bool(
                sum(overview["series"]["delivered"]) >= accepted and overview["failed"] >= self.counts["failing"]
            )

        wait_for("every delivery to end", is_settled, TIMEOUT, interval=0.2)
        arrived = len({each.event_id for each in self.receiver.take()})
        require(arrived == accepted, f"{arrived} events were delivered, not {accepted}")
