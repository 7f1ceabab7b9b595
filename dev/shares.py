"""Shares a book's pages among several servers, and hands a lost share to another server."""

from __future__ import annotations

import math
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any

import requests

from ..core.errors import SamecastError
from ..core.story.ranges import page_list
from .client import Client, Lost, RunError
from .exported import Exported

Share = tuple[int, ...]

# The most pages that one stop can cost. A server remembers the portraits from one share to the next.
_LARGEST_SHARE = 8
# Somebody who clears a server's queue this often wants it for something else.
_MOST_LOSSES = 2
_POLL_SECONDS = 0.2


def draw_shares(
    exported: Exported,
    numbers: Sequence[int],
    clients: Sequence[Client],
    save: Callable[[Share, Client, dict[str, Any]], None],
) -> None:
    size = min(max(math.ceil(len(numbers) / len(clients)), 1), _LARGEST_SHARE)
    waiting = deque(
        tuple(pages[at : at + size]) for pages in exported.by_size(numbers) for at in range(0, len(pages), size)
    )
    working: dict[Client, tuple[Share, str] | None] = dict.fromkeys(clients)
    losses, faults = Counter[Client](), list[str]()
    while waiting or any(working.values()):
        if not working:
            left = page_list(number for share in waiting for number in share)
            raise SamecastError(
                "\n".join([*faults, f"No server is left to draw {left}. The same command goes on from here."])
            )
        for client, job in list(working.items()):
            share = job[0] if job else waiting.popleft() if waiting else ()
            try:
                if not job and share:
                    working[client] = share, client.queue(exported.share(share))
                elif job and (entry := client.finished(job[1])):
                    if len((shown := entry["outputs"].get(exported.saver, {})).get("images", ())) != len(share):
                        raise RunError("It did not save one picture for each page.")
                    save(share, client, shown)
                    working[client] = None
            except (RunError, requests.RequestException) as error:
                waiting.appendleft(share)
                losses[client] += 1 if isinstance(error, Lost) else _MOST_LOSSES
                working[client] = None
                faults.append(f"{client.url}: {error if isinstance(error, RunError) else 'It does not answer.'}")
                print(f"{faults[-1]} {page_list(share).capitalize()} will be drawn again.", file=sys.stderr)
                # This server moves to the back, so that another server is asked first.
                del working[client]
                working |= {client: None} if losses[client] < _MOST_LOSSES else {}
        time.sleep(_POLL_SECONDS)
