//! Reads one line from a program in the sandbox, which is hostile.

use rmcp::ErrorData;
use serde::Deserialize;
use serde_json::Value;

use crate::hub::Fields;

/// In one line. Each takes a hundred times its bytes once it is parsed.
const MAX_VALUES: usize = 1024;
const MAX_ID_BYTES: usize = 256;

#[derive(Deserialize)]
pub struct Request {
    /// Without one, it gets no answer.
    pub id: Option<Value>,
    pub method: String,
    pub params: Option<Fields>,
}

pub fn invalid(why: impl Into<String>) -> (Value, ErrorData) {
    (Value::Null, ErrorData::invalid_request(why.into(), None))
}

/// The error comes with the request's id, where it has one.
pub fn parse(text: &[u8]) -> Result<Request, (Value, ErrorData)> {
    if count_values(text) > MAX_VALUES {
        return Err(invalid(format!("the message has more than {MAX_VALUES} values")));
    }
    let message: Value = serde_json::from_slice(text)
        .map_err(|error| (Value::Null, ErrorData::parse_error(format!("this is not JSON: {error}"), None)))?;
    let id = message["id"].clone();
    if !(id.is_null() || id.is_number() || id.as_str().is_some_and(|id| id.len() <= MAX_ID_BYTES)) {
        return Err(invalid(format!("an id is a number, or a string of at most {MAX_ID_BYTES} bytes")));
    }
    let request =
        Some(message).filter(Value::is_object).and_then(|message| serde_json::from_value(message).ok());
    request
        .ok_or_else(|| (id, invalid("a request is an object with a method, and its params are an object").1))
}

/// At least as many as there are, but for one.
pub fn count_values(text: &[u8]) -> usize {
    let (mut is_in_string, mut is_escaped) = (false, false);
    let starts_value = |byte: &&u8| {
        is_in_string ^= **byte == b'"' && !is_escaped;
        is_escaped = is_in_string && **byte == b'\\' && !is_escaped;
        !is_in_string && b"[{,".contains(byte)
    };
    text.iter().filter(starts_value).count()
}
