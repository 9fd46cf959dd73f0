//! The endpoint at which Playwright and Puppeteer drive the agent's browser.

use axum::Router;

use crate::hub::Hub;

/// They are served behind the token and the check of Host and Origin.
pub fn routes() -> Router<&'static Hub> {
    Router::new()
}
