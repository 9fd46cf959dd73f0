//! The browser's tools.

mod act;
mod look;
mod pages;
mod state;

use std::borrow::Cow;
use std::time::Duration;

use aio_sys::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Tool, of_component};
use crate::hub::{Fields, Hub};

/// For an element to be ready, unless the call gives its own.
const ACTION_LIMIT: Duration = Duration::from_secs(10);

pub fn all() -> Vec<Tool> {
    let mut screenshot = of_component::<look::Screenshot>();
    screenshot.listing.output_schema = None;
    vec![
        of_component::<pages::Navigate>(),
        of_component::<look::Snapshot>(),
        of_component::<act::Click>(),
        of_component::<act::Fill>(),
        of_component::<act::Select>(),
        of_component::<act::Hover>(),
        of_component::<act::Press>(),
        of_component::<act::Upload>(),
        of_component::<act::Dialog>(),
        of_component::<look::Content>(),
        of_component::<look::Evaluate>(),
        screenshot,
        of_component::<pages::Tabs>(),
        of_component::<state::Cookies>(),
        of_component::<state::Logs>(),
        of_component::<pages::Download>(),
    ]
}

/// The policy, the log and the tool all get the whole address.
pub fn resolve_address(hub: &Hub, tool: &str, arguments: &mut Fields) {
    if let Some(Value::String(url)) = arguments.get_mut("url").filter(|_| tool.starts_with("browser_"))
        && let Some(whole) = hub.browser.peek().and_then(|browser| browser.resolve(url))
    {
        *url = whole;
    }
}

/// A call's arguments, or its result, as the audit log may have them. Whether a field is for a password is known
/// only afterwards, so what is filled in is logged from the result.
pub fn for_the_log<'a>(tool: &str, fields: &'a Fields) -> Cow<'a, Fields> {
    let hide = |value: &mut Value| *value = "[secret]".into();
    let name = match tool {
        "browser_fill" | "browser_cookies" => "value",
        "browser_press" => "text",
        _ => return Cow::Borrowed(fields),
    };
    let mut fields = fields.clone();
    fields.get_mut(name).map(hide);
    let cookies = fields.get_mut("cookies").and_then(Value::as_array_mut).into_iter().flatten();
    cookies.filter_map(|cookie| cookie.get_mut("value")).for_each(hide);
    Cow::Owned(fields)
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
struct Seconds(#[schemars(with = "f64")] Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        let is_valid = seconds > 0.0 && seconds <= 600.0;
        is_valid
            .then(|| Self(Duration::from_secs_f64(seconds)))
            .ok_or("it is in seconds, above 0 and at most 600")
    }
}

fn limit(given: Option<Seconds>, default: Duration) -> Duration {
    given.map_or(default, |seconds| seconds.0)
}

/// The transfer is no part of what the agent has asked for, so its errors do not name it.
async fn transfer(hub: &Hub, arguments: Value) -> Result<Fields> {
    hub.files.transfer(arguments).await.map_err(|error| {
        let why = error.to_string().replacen("cannot download", "cannot read", 1);
        Error::new(why.replacen("cannot upload", "cannot write", 1))
    })
}

/// As the file tools take it.
fn absolute(hub: &Hub, path: &str) -> Result<String> {
    Ok(hub.shell.absolute(&*hub.sandbox.started()?, path).to_string_lossy().into())
}
