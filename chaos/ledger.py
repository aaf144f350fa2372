"""What serve answered."""

from dataclasses import dataclass, field
from pathlib import Path

REPLY_DEADLINE = 3.0


@dataclass
class Ledger:
    # The id that each event was first answered 2xx with.
    ids: dict[int, str] = field(default_factory=dict)
    # Events that were resent to another replica. That copy may overtake a spool, so their order is not promised.
    crossed: set[int] = field(default_factory=set)
    resent: int = 0
    # Requests that failed while their replica was being stopped; each is sent again.
    interrupted: int = 0
    slowest: float = 0.0
    bad_replies: list[str] = field(default_factory=list)
    slow_replies: list[str] = field(default_factory=list)

    def accepted(self, event: int, answered: str) -> None:
        first = self.ids.setdefault(event, answered)
        if answered != first:
            self.bad_replies.append(f"event {event} was answered with the ids {first} and {answered}")

    def timed(self, request: str, seconds: float) -> None:
        self.slowest = max(self.slowest, seconds)
        if seconds > REPLY_DEADLINE:
            self.slow_replies.append(f"{request} took {seconds:.1f} s")

    def save(self, path: Path) -> None:
        with path.open("w") as file:
            file.write("event\tid\tresent to another replica\n")
            file.writelines(f"{event}\t{answered}\t{event in self.crossed}\n" for event, answered in self.ids.items())
