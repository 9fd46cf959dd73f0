//! Progress on standard error: bars on a terminal, and else a line for each event.

use std::fmt::Display;
use std::io::{self, Write};

use aio_archive::Digest;
use aio_store::oci::Descriptor;
use aio_sys::text::byte_size;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

const BAR: &str = "{prefix} {msg:11} [{bar:24}] {bytes}/{total_bytes} {bytes_per_sec}";

/// One line on standard error, in one write so that other output cannot split it.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("aio-image: {message}\n").as_bytes());
}

pub fn short(digest: &Digest) -> String {
    format!("{:.12}", digest.hex())
}

pub struct Progress {
    quiet: bool,
    /// Hidden unless standard error is a terminal that can draw them.
    bars: MultiProgress,
}

impl Progress {
    pub fn new(quiet: bool) -> Self {
        Self { quiet, bars: MultiProgress::new() }
    }

    pub fn say(&self, message: impl Display) {
        if !self.quiet {
            self.bars.suspend(|| say(message));
        }
    }

    /// A bar that goes away when it is dropped.
    pub fn bar(&self, blob: &Descriptor, doing: &'static str) -> ProgressBar {
        if self.quiet {
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template(BAR).expect("the template is valid").progress_chars("=> ");
        let bar = self.bars.add(ProgressBar::new(blob.size).with_style(style));
        let bar = bar.with_prefix(short(&blob.digest)).with_message(doing);
        bar.tick();
        bar
    }

    pub fn done(&self, blob: &Descriptor, outcome: &str) {
        self.say(format_args!("{} {outcome} ({})", short(&blob.digest), byte_size(blob.size)));
    }
}
