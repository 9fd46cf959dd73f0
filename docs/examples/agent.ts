// An agent that works in a sandbox. Usage: ANTHROPIC_MODEL=NAME node agent.ts TASK

import Anthropic from "@anthropic-ai/sdk";
import { Client, type ContentBlock, ProtocolError } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [model, task] = [process.env.ANTHROPIC_MODEL, process.argv[2]];
if (!model || !task) throw new Error("usage: ANTHROPIC_MODEL=NAME node agent.ts TASK");
const api = new Anthropic();
const sandbox = new Client({ name: "agent", version: "1" });

function convert(part: ContentBlock): Anthropic.TextBlockParam | Anthropic.ImageBlockParam {
  if (part.type !== "image") return { type: "text", text: part.type === "text" ? part.text : JSON.stringify(part) };
  const media_type = part.mimeType as Anthropic.Base64ImageSource["media_type"];
  return { type: "image", source: { type: "base64", media_type, data: part.data } };
}

async function carryOut({ id, name, input }: Anthropic.ToolUseBlock): Promise<Anthropic.ToolResultBlockParam> {
  try {
    // Progress keeps a long command from the SDK's own time-out of a minute.
    const patiently = { onprogress() {}, resetTimeoutOnProgress: true };
    const result = await sandbox.callTool({ name, arguments: input as Record<string, unknown> }, patiently);
    return { type: "tool_result", tool_use_id: id, content: result.content.map(convert), is_error: result.isError };
  } catch (error) {
    if (!(error instanceof ProtocolError)) throw error;
    // Such as a wrong argument, which the model can put right.
    return { type: "tool_result", tool_use_id: id, content: error.message, is_error: true };
  }
}

const env = process.env as Record<string, string>;
await sandbox.connect(new StdioClientTransport({ command: "aio-mcp", args: ["serve"], env }));
const listed = (await sandbox.listTools()).tools;
const tools = listed.map((t) => ({ name: t.name, description: t.description, input_schema: t.inputSchema }));
const system = sandbox.getInstructions();
const messages: Anthropic.MessageParam[] = [{ role: "user", content: task }];
for (;;) {
  const reply = await api.messages.create({ model, max_tokens: 8192, system, tools, messages });
  console.log(reply.content.map((block) => (block.type === "text" ? block.text : "")).join(""));
  if (reply.stop_reason !== "tool_use") break;
  const results: Anthropic.ToolResultBlockParam[] = [];
  for (const block of reply.content) if (block.type === "tool_use") results.push(await carryOut(block));
  messages.push({ role: "assistant", content: reply.content }, { role: "user", content: results });
}
await sandbox.close();
