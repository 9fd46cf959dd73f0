"""An agent that works in a sandbox. Usage: ANTHROPIC_MODEL=NAME python3 agent.py TASK"""

import asyncio
import os
import sys
from typing import Any

from anthropic import AsyncAnthropic
from anthropic.types import MessageParam, ToolParam, ToolResultBlockParam, ToolUseBlock
from mcp import Client, MCPError, StdioServerParameters


async def carry_out(sandbox: Client, call: ToolUseBlock) -> ToolResultBlockParam:
    try:
        result = await sandbox.call_tool(call.name, call.input)
    except MCPError as error:  # Such as a wrong argument, which the model can put right.
        return {"type": "tool_result", "tool_use_id": call.id, "content": str(error), "is_error": True}
    content: list[Any] = []
    for part in result.content:
        if part.type == "text":
            content.append({"type": "text", "text": part.text})
        elif part.type == "image":
            source = {"type": "base64", "media_type": part.mime_type, "data": part.data}
            content.append({"type": "image", "source": source})
    return {"type": "tool_result", "tool_use_id": call.id, "content": content, "is_error": result.is_error}


async def main(model: str, task: str) -> None:
    server = StdioServerParameters(command="aio-mcp", args=["serve"], env=dict(os.environ))
    async with Client(server) as sandbox, AsyncAnthropic() as api:
        listed = (await sandbox.list_tools()).tools
        tools = [ToolParam(name=t.name, description=t.description or "", input_schema=t.input_schema) for t in listed]
        messages: list[MessageParam] = [{"role": "user", "content": task}]
        while True:
            reply = await api.messages.create(
                model=model, max_tokens=8192, system=sandbox.instructions or "", tools=tools, messages=messages
            )
            print("".join(block.text for block in reply.content if block.type == "text"))
            if reply.stop_reason != "tool_use":
                break
            results = [await carry_out(sandbox, block) for block in reply.content if block.type == "tool_use"]
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


asyncio.run(main(os.environ["ANTHROPIC_MODEL"], sys.argv[1]))
