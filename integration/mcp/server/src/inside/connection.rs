//! One program's connection: a JSON-RPC message on each line. Whoever writes them is hostile.

use std::sync::Arc;

use rmcp::ErrorData;
use rmcp::model::ErrorCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;

use super::MAX_CALLS;
use crate::events::{Kind, Subscription};
use crate::hub::{Call, Failure, Fields, Hub};
use crate::ids::{self, Ids};
use crate::protocol::result_of;

const MAX_LINE_BYTES: usize = 2 << 20;
/// Of requests whose answers have not been taken. Reading waits beyond that.
const MAX_OPEN: usize = 16;
/// The policy has denied the call, or the tool has failed.
const REFUSED: ErrorCode = ErrorCode(-32000);

#[derive(Deserialize)]
struct Request {
    /// Without one, it gets no answer.
    id: Option<Value>,
    method: String,
    params: Option<Fields>,
}

#[derive(Clone)]
struct Connection {
    hub: &'static Hub,
    context_id: String,
    events: Arc<Subscription>,
    /// Closed once the program has gone.
    answers: mpsc::Sender<Value>,
}

pub fn is_offered(tool: &str) -> bool {
    ["shell_", "file_", "browser_", "vscode_"].iter().any(|family| tool.starts_with(family))
        && tool != "file_transfer"
}

pub async fn serve(hub: &'static Hub, mut socket: UnixStream) {
    let (context_id, (answers, queue)) = (ids::short(), mpsc::channel(MAX_OPEN));
    let events = hub.events.subscribe(&context_id, Vec::new());
    let (input, output) = socket.split();
    let connection = Connection { hub, context_id, events: events.clone(), answers };
    tokio::select! {
        () = connection.read(input) => {}
        () = write(output, queue, &events) => {}
    }
}

/// Returns when there is nothing more to send, or nobody to send it to.
async fn write(mut output: WriteHalf<'_>, mut answers: mpsc::Receiver<Value>, events: &Subscription) {
    let mut is_asking = true;
    while is_asking || events.wants_any() {
        let message = tokio::select! {
            biased;
            answer = answers.recv(), if is_asking => answer,
            event = events.next() => Some(json!({"jsonrpc": "2.0", "method": "event", "params": *event})),
        };
        match message {
            Some(message) if output.write_all(format!("{message}\n").as_bytes()).await.is_err() => return,
            Some(_) => {}
            None => is_asking = false,
        }
    }
}

fn answer(id: Value, outcome: Result<Value, ErrorData>) -> Value {
    match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
    }
}

impl Connection {
    /// Returns once the program has gone. One that has only ended its input, as `nc` does, still gets its answers.
    async fn read(self, input: ReadHalf<'_>) {
        let mut lines = BufReader::new(input);
        while let Ok(place) = self.answers.clone().reserve_owned().await {
            let mut line = Vec::new();
            let Ok(1..) = (&mut lines).take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line).await
            else {
                break;
            };
            self.hub.inside.pace.wait(line.len()).await;
            if line.len() > MAX_LINE_BYTES {
                let error = format!("the message is larger than {MAX_LINE_BYTES} bytes");
                place.send(answer(Value::Null, Err(ErrorData::invalid_request(error, None))));
                self.events.choose(Vec::new());
                break;
            }
            match line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii() {
                [] => {}
                text => match serde_json::from_slice(text) {
                    Ok(request) => drop(tokio::spawn(self.clone().handle(request, place))),
                    Err(error) => drop(place.send(unreadable(text, &error))),
                },
            }
        }
        drop(self);
        await_hangup(lines.get_ref().as_ref()).await;
    }

    async fn handle(self, Request { id, method, params }: Request, place: mpsc::OwnedPermit<Value>) {
        let mut params = params.unwrap_or_default();
        let meta = params.remove("_meta").unwrap_or_default();
        let ids = Ids::new(self.context_id.clone(), meta["traceparent"].as_str());
        let outcome = match method.as_str() {
            "ping" => Ok(json!({})),
            "discover" => Ok(self.discover().await),
            "subscribe" => self.subscribe(&ids, params),
            "unsubscribe" => {
                self.events.choose(Vec::new());
                Ok(json!({}))
            }
            "tools/list" => Ok(json!({"tools": Vec::from_iter(self.tools())})),
            "tools/call" => self.call_as_mcp(ids, params).await,
            tool => match self.call(ids, tool, params).await {
                Ok(fields) => Ok(fields.into()),
                Err(Failure::Refused(why)) => Err(ErrorData::new(REFUSED, why, None)),
                Err(Failure::Invalid(why)) if self.tools().any(|known| known.name == tool) => {
                    Err(ErrorData::invalid_params(why, None))
                }
                Err(Failure::Invalid(why)) => Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, why, None)),
            },
        };
        id.map(|id| place.send(answer(id, outcome)));
    }

    fn tools(&self) -> impl Iterator<Item = &'static rmcp::model::Tool> {
        self.hub.tools().iter().map(|tool| &tool.listing).filter(|tool| is_offered(&tool.name))
    }

    async fn discover(&self) -> Value {
        let hub = self.hub;
        let states = crate::blocking(|| Ok((hub.browser.state(), hub.editor.state()))).await.ok().unzip();
        let always = json!({"running": true});
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "components": {"shell": always, "file": always, "browser": states.0, "editor": states.1},
            "tools": Vec::from_iter(self.tools().map(|tool| &tool.name)),
            "events": Kind::ALL,
        })
    }

    fn subscribe(&self, ids: &Ids, params: Fields) -> Result<Value, ErrorData> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Wanted {
            #[serde(default)]
            kinds: Vec<String>,
        }
        let invalid = |why: String| ErrorData::invalid_params(why, None);
        let Wanted { kinds } = crate::tools::parse("subscribe", &params).map_err(invalid)?;
        let kind_of = |name: &String| {
            let known = Kind::ALL.map(Kind::name).join(", ");
            let found = Kind::ALL.into_iter().find(|kind| kind.name() == name);
            found.ok_or_else(|| invalid(format!("there is no event {name:.80?}, only: {known}")))
        };
        let named = kinds.iter().map(kind_of).collect::<Result<Vec<_>, _>>()?;
        let kinds = match named.is_empty() {
            true => Kind::usual(),
            false => Kind::ALL.into_iter().filter(|kind| named.contains(kind)).collect(),
        };
        let verdict = self.hub.judge_events();
        let (rule, said) = (verdict.rule, if verdict.allowed { "allowed" } else { "denied" });
        let record = json!({"tool": "subscribe", "via": "socket", "verdict": said, "rule": rule, "arguments": {"kinds": kinds}});
        self.hub.record_object("call", Some(ids), &record);
        if !verdict.allowed {
            return Err(ErrorData::new(REFUSED, verdict.reason, None));
        }
        self.events.choose(kinds.clone());
        Ok(json!({"kinds": kinds}))
    }

    async fn call_as_mcp(&self, ids: Ids, params: Fields) -> Result<Value, ErrorData> {
        #[derive(Deserialize)]
        struct Params {
            name: String,
            arguments: Option<Fields>,
        }
        let Params { name, arguments } =
            crate::tools::parse("tools/call", &params).map_err(|why| ErrorData::invalid_params(why, None))?;
        result_of(self.call(ids, &name, arguments.unwrap_or_default()).await).map(|result| json!(result))
    }

    async fn call(&self, ids: Ids, tool: &str, arguments: Fields) -> Result<Fields, Failure> {
        // A call may wait for one that its own command has made, so none waits for a place.
        let Ok(_place) = self.hub.inside.calls.try_acquire() else {
            return Err(Failure::Refused(format!(
                "{MAX_CALLS} calls from the sandbox are running, which is the limit"
            )));
        };
        let call = Call::from_inside(ids);
        let mut work = std::pin::pin!(self.hub.call(&call, tool, arguments));
        tokio::select! {
            outcome = &mut work => return outcome,
            () = self.answers.closed() => call.cancel(),
        }
        work.await
    }
}

fn unreadable(text: &[u8], error: &serde_json::Error) -> Value {
    let id = serde_json::from_slice::<Fields>(text).ok().and_then(|mut fields| fields.remove("id"));
    let error = match error.is_data() {
        true => ErrorData::invalid_request(
            "a request is an object with a method, and its params are an object",
            None,
        ),
        false => ErrorData::parse_error(format!("this is not JSON: {error}"), None),
    };
    answer(id.unwrap_or_default(), Err(error))
}

async fn await_hangup(socket: &UnixStream) {
    while socket.ready(Interest::WRITABLE).await.is_ok_and(|ready| !ready.is_write_closed()) {
        // The socket is writable all the while, so no wait ends only with the hang-up.
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}
