"""Lets a test make calls through the Python SDK. `tests/mcp/sdks/clients.rs` describes the lines.

Usage: client.py auto|legacy [URL]
"""

import asyncio
import json
import os
import sys
from typing import Any

from mcp import Client, MCPError, StdioServerParameters
from mcp.client.oauth import BearerAuth
from pydantic import BaseModel


def say(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def plain(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def next_line() -> str:
    return await asyncio.to_thread(sys.stdin.readline)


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
        client = Client(url, mode=mode, auth=BearerAuth(os.environ["AIO_MCP_TOKEN"]))
    else:
        client = Client(StdioServerParameters(command="aio-mcp", args=["serve"], env=dict(os.environ)), mode=mode)
    async with client:
        say(version=client.protocol_version, tools=[tool.name for tool in (await client.list_tools()).tools])
        while line := await next_line():
            await call(client, json.loads(line))


asyncio.run(main(*sys.argv[1:]))
