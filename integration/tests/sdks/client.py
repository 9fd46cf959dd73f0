"""Lets a test make calls through the Python SDK. `tests/mcp/sdks/clients.rs` describes the lines.

Usage: client.py auto|legacy [URL]
"""

import asyncio
import json
import os
import sys
from collections import defaultdict
from contextlib import AsyncExitStack
from typing import Any

from mcp import Client, MCPError, StdioServerParameters
from mcp.client.oauth import BearerAuth
from pydantic import BaseModel

EVENTS: defaultdict[str, asyncio.Queue[dict[str, Any]]] = defaultdict(asyncio.Queue)


def say(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def plain(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def next_line() -> str:
    return await asyncio.to_thread(sys.stdin.readline)


async def keep(message: object) -> None:
    params = plain(message).get("params", {}) if isinstance(message, BaseModel) else {}
    if event := params.get("data") or params.get("_meta", {}).get("aio/event"):
        EVENTS[event["kind"]].put_nowait(event)


async def call(client: Client, order: dict[str, Any]) -> None:
    async def report(progress: float, total: float | None, message: str | None) -> None:
        say(progress=progress, message=message)

    callback = report if order.get("progress") else None
    pending = asyncio.create_task(client.call_tool(order["name"], order["arguments"], progress_callback=callback))
    if order.get("cancel"):
        await next_line()
        pending.cancel()
    try:
        say(result=plain(await pending))
    except MCPError as error:
        say(error=plain(error.error))
    except asyncio.CancelledError:
        say(cancelled=True)


async def main(mode: str, url: str | None = None) -> None:
    if url:
        client = Client(url, mode=mode, message_handler=keep, auth=BearerAuth(os.environ["AIO_MCP_TOKEN"]))
    else:
        program = StdioServerParameters(command="aio-mcp", args=["serve"], env=dict(os.environ))
        client = Client(program, mode=mode, message_handler=keep)
    async with client, AsyncExitStack() as stack:
        if mode == "auto":
            await stack.enter_async_context(client.listen(resource_subscriptions=["aio://events"]))
        say(version=client.protocol_version, tools=[tool.name for tool in (await client.list_tools()).tools])
        while line := await next_line():
            order = json.loads(line)
            if "event" in order:
                say(**await EVENTS[order["event"]].get())
            else:
                await call(client, order)


asyncio.run(main(*sys.argv[1:]))
