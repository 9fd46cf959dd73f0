//! The log, in the two formats that engines parse.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use aio_sys::text::escaped;
use aio_sys::{Context, Result};

use crate::args::{Global, LogFormat};

static SETTINGS: OnceLock<Settings> = OnceLock::new();

struct Settings {
    file: Option<PathBuf>,
    format: LogFormat,
    debug: bool,
}

pub fn configure(global: &Global) -> Result<()> {
    let usable = |path: &Path| {
        let usable = open(path).and_then(|_| std::path::absolute(path));
        usable.context(|| format!("cannot open the log {}", escaped(path)))
    };
    let file =
        global.log.as_deref().map(Path::new).filter(|path| *path != Path::new("/dev/stderr")).map(usable);
    let (format, debug) = (global.log_format, global.debug);
    SETTINGS.get_or_init(|| Settings { file: file.clone().and_then(Result::ok), format, debug });
    file.transpose().map(drop)
}

/// It is opened for each line, so that it never takes the number of a descriptor that is to be passed on.
fn open(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o644).open(path)
}

/// Standard error gets it too, since some engines read that.
pub fn error(message: &dyn Display) {
    write("error", message);
    if SETTINGS.get().is_some_and(|settings| settings.file.is_some()) {
        let _ = io::stderr().write_all(format!("{}\n", escaped(&message.to_string())).as_bytes());
    }
}

pub fn warn(message: &str) {
    write("warning", &message);
}

pub fn debug(message: impl Display) {
    if SETTINGS.get().is_some_and(|settings| settings.debug) {
        write("debug", &message);
    }
}

fn write(level: &str, message: &dyn Display) {
    let time = humantime::format_rfc3339_seconds(SystemTime::now());
    let message = serde_json::Value::from(escaped(&message.to_string()).to_string());
    let line = match SETTINGS.get().map(|settings| settings.format) {
        Some(LogFormat::Json) => format!("{{\"level\":\"{level}\",\"msg\":{message},\"time\":\"{time}\"}}\n"),
        _ => format!("time=\"{time}\" level={level} msg={message}\n"),
    };
    let _ = match SETTINGS.get().and_then(|settings| settings.file.as_deref()) {
        Some(path) => open(path).and_then(|mut file| file.write_all(line.as_bytes())),
        None => io::stderr().write_all(line.as_bytes()),
    };
}
