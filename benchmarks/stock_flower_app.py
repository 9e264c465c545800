"""A Flower app of empty rounds, as Flower's tutorials write one. Its client imports torch."""

import json
import time
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

server = ServerApp()
client = ClientApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    import torch  # noqa: F401

    return Message(RecordDict(), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    config, seconds = context.run_config, []
    while len(nodes := list(grid.get_node_ids())) < int(config["sites"]):
        time.sleep(0.1)
    for _ in range(int(config["rounds"])):
        start = time.monotonic()
        replies = grid.send_and_receive([Message(RecordDict(), node, "train") for node in nodes])
        assert sum(reply.has_content() for reply in replies) == len(nodes)
        seconds.append(time.monotonic() - start)
    Path(str(config["out"])).write_text(json.dumps(seconds))
