//! Pictures of a page, for a model and for a file.

use aio_sys::{Result, fail};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::turn::Turn;

/// The longest side that models take in a conversation with many images.
const MODEL_PIXELS: f64 = 2000.0;
/// In base64.
const MODEL_BYTES: usize = 4_900_000;
/// Of a longer page, the scaled picture would show nothing readable.
const MAX_PIXELS: f64 = 8000.0;

/// In CSS pixels, from the page's top left corner.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Clip {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

pub enum Area<'a> {
    Window,
    Page,
    Clip(Clip),
    Element(&'a str),
}

pub struct Picture {
    /// In base64.
    pub data: String,
    pub format: &'static str,
    pub width: u32,
    pub height: u32,
    pub scale: f64,
}

impl Turn<'_> {
    /// Returns one for the model, and one at full size in the format `saved`.
    pub async fn screenshot(
        &self,
        area: Area<'_>,
        saved: Option<&'static str>,
    ) -> Result<(Picture, Option<String>)> {
        let (clip, is_beyond) = self.frame_of(area).await?;
        let scale = (MODEL_PIXELS / clip.width.max(clip.height)).min(1.0);
        let mut shown = self.capture(clip, is_beyond, scale, saved.unwrap_or("png")).await?;
        let whole = match saved {
            Some(format) if scale < 1.0 => Some(self.capture(clip, is_beyond, 1.0, format).await?.data),
            saved => saved.map(|_| shown.data.clone()),
        };
        if shown.data.len() > MODEL_BYTES {
            shown = self.capture(clip, is_beyond, scale, "jpeg").await?;
        }
        Ok((shown, whole))
    }

    /// Also says whether it goes beyond the window.
    async fn frame_of(&self, area: Area<'_>) -> Result<(Clip, bool)> {
        let element = match area {
            Area::Element(target) => self.locate(target, "measure", json!({})).await?.step,
            _ => Value::Null,
        };
        let metrics = self.send("Page.getLayoutMetrics", json!({})).await?;
        let numbers = |of: &Value, names: [&str; 2]| names.map(|name| of[name].as_f64().unwrap_or_default());
        let [x, y] = numbers(&metrics["cssVisualViewport"], ["pageX", "pageY"]);
        let [width, height] = numbers(&metrics["cssVisualViewport"], ["clientWidth", "clientHeight"]);
        let [right, bottom] = numbers(&metrics["cssContentSize"], ["width", "height"]);
        let (window, right, bottom) = (Clip { x, y, width, height }, right.max(width), bottom.max(height));
        let mut clip = match area {
            Area::Window => window,
            Area::Page => Clip { x: 0.0, y: 0.0, width: right, height: bottom },
            Area::Clip(clip) => clip,
            Area::Element(_) => {
                let ([left, top], [width, height]) =
                    (numbers(&element["point"], ["x", "y"]), numbers(&element, ["width", "height"]));
                Clip {
                    x: (x + left).max(0.0),
                    y: (y + top).max(0.0),
                    width: width.ceil(),
                    height: height.ceil(),
                }
            }
        };
        (clip.width, clip.height) =
            (clip.width.min(right - clip.x).round(), clip.height.min(bottom - clip.y).round());
        if clip.width < 1.0 || clip.height < 1.0 {
            fail!("that area is outside the page, which is {right} by {bottom} pixels");
        }
        if clip.width.max(clip.height) > MAX_PIXELS {
            self.call.note(format!(
                "The area is {} by {} pixels, and the picture has the first {MAX_PIXELS}. Give a clip for the rest.",
                clip.width, clip.height
            ));
            (clip.width, clip.height) = (clip.width.min(MAX_PIXELS), clip.height.min(MAX_PIXELS));
        }
        let is_beyond = clip.x < x
            || clip.y < y
            || clip.x + clip.width > x + width + 1.0
            || clip.y + clip.height > y + height + 1.0;
        Ok((clip, is_beyond))
    }

    async fn capture(
        &self,
        clip: Clip,
        is_beyond: bool,
        scale: f64,
        format: &'static str,
    ) -> Result<Picture> {
        let Clip { x, y, width, height } = clip;
        // A side of less than a pixel is never drawn.
        let (width, height) = (width.max(1.0 / scale), height.max(1.0 / scale));
        let order = json!({
            "format": format, "captureBeyondViewport": is_beyond, "optimizeForSpeed": true,
            "clip": {"x": x, "y": y, "width": width, "height": height, "scale": scale},
        });
        let Value::String(data) = self.send("Page.captureScreenshot", order).await?["data"].take() else {
            fail!("the browser gave no picture");
        };
        let [width, height] = [width, height].map(|side| (side * scale).round() as u32);
        Ok(Picture { data, format, width, height, scale })
    }
}
