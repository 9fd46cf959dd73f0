//! Reads one line from a client.

use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientJsonRpcMessage, ClientRequest, ErrorData, RequestId,
};
use serde::Deserialize;
use serde_json::value::RawValue;

pub fn parse(text: &[u8]) -> Result<ClientJsonRpcMessage, (ErrorData, Option<RequestId>)> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        jsonrpc: &'a str,
        id: RequestId,
        method: &'a str,
        params: &'a RawValue,
    }
    // The general parser tries each kind of message in turn, which takes longer than most calls.
    if let Ok(Envelope { jsonrpc: "2.0", id, method: "tools/call", params }) = serde_json::from_slice(text)
        && let Ok(mut params) = serde_json::from_str::<CallToolRequestParams>(params.get())
    {
        let meta = params.meta.take();
        let mut request = CallToolRequest::new(params);
        meta.map(|meta| request.extensions.insert(meta));
        return Ok(ClientJsonRpcMessage::request(ClientRequest::CallToolRequest(request), id));
    }
    serde_json::from_slice(text).map_err(|error| match error.is_data() {
        true => (ErrorData::invalid_request("this is no JSON-RPC 2.0 message", None), id_of(text)),
        false => (ErrorData::parse_error(format!("this is not JSON: {error}"), None), None),
    })
}

/// The id of a message that may be cut short, if it comes before the cut.
pub fn id_of(text: &[u8]) -> Option<RequestId> {
    struct Finder<'a>(&'a mut Option<RequestId>);
    impl<'de> serde::de::Visitor<'de> for Finder<'_> {
        type Value = ();

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
            while fields.next_key::<String>()?.is_some_and(|key| key != "id") {
                fields.next_value::<serde::de::IgnoredAny>()?;
            }
            fields.next_value().map(|id| *self.0 = Some(id))
        }
    }
    let mut id = None;
    let _ = serde::Deserializer::deserialize_map(
        &mut serde_json::Deserializer::from_slice(text),
        Finder(&mut id),
    );
    id
}
