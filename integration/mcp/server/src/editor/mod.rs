//! VS Code in the sandbox.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

use crate::component::{Instance, Process};
use crate::hub::Hub;

pub struct Editor {
    process: Arc<Process>,
}

/// For `sandbox_context`.
#[derive(Serialize, JsonSchema)]
pub struct Summary {}

impl Instance for Editor {
    const NAME: &str = "editor";
    const LOSS: &str = "Its open files are closed.";

    fn process(&self) -> &Process {
        &self.process
    }
}

impl Editor {
    pub fn summary(&self) -> Summary {
        Summary {}
    }
}

/// Answers a request of a person's window, which the console has let in. VS Code has the whole origin.
pub async fn serve_person(_hub: &'static Hub, _request: Request) -> Response {
    StatusCode::NOT_IMPLEMENTED.into_response()
}
