//! The terminal's emulator, which turns a shell's output into rows for the page to draw.
//!
//! It runs in the sandbox, so that hostile output spends the sandbox's memory and time, and not the server's. Its
//! standard input is a socket to the server, and its standard output the terminal's master.

use std::collections::VecDeque;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use aio_sys::{Context, Errno, Result};
use avt::ansi::{EdScope, Function};
use avt::{Color, Observation, Observer, Operation, Pen, Row, ScreenKind};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::termios::{Winsize, tcsetwinsize};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const PART: &str = "screen";
const HISTORY_ROWS: usize = 5000;
/// What has been typed and not yet read. More is dropped.
const MAX_TYPED_BYTES: usize = 4 << 20;
const MAX_COLUMNS: u16 = 500;
const MAX_ROWS: u16 = 200;
/// Of the history in one frame. What does not fit is in the next.
const MAX_HISTORY_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Input {
    Keys(String),
    Paste(String),
    /// Columns and rows.
    Size(u16, u16),
    /// A new page wants everything.
    All,
    /// The page has drawn the last frame. So a flood of output costs it only as many frames as it can draw.
    Next,
}

pub fn size_of(columns: u16, rows: u16) -> Winsize {
    Winsize {
        ws_col: columns.clamp(2, MAX_COLUMNS),
        ws_row: rows.clamp(2, MAX_ROWS),
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}

/// The rows that have left the screen at its top.
#[derive(Default)]
struct History {
    rows: VecDeque<Row>,
    /// How many of the last the page lacks.
    unsent: usize,
    /// The page should drop those that it has.
    is_cleared: bool,
}

impl Observer for &mut History {
    type Output = ();

    fn after(&mut self, _: &mut Observation<'_>, operation: &Operation<'_>) {
        if matches!(operation, Operation::Function(Function::Ed(EdScope::SavedLines))) {
            **self = History { is_cleared: true, ..History::default() };
        }
    }

    fn evicted(&mut self, _: &mut Observation<'_>, row: &Row) {
        self.rows.drain(..self.rows.len().saturating_sub(HISTORY_ROWS - 1));
        self.rows.push_back(row.clone());
        self.unsent = self.rows.len().min(self.unsent + 1);
    }

    fn end(&mut self, _: &mut Observation<'_>) {}
}

/// Follows what the emulator passes over: a program's questions, and its wish for the mouse.
#[derive(Default)]
struct Asides {
    question: Option<(char, u16)>,
    /// The mode: 1000 for buttons, and more for movements too.
    mouse: u16,
    has_sgr_mouse: bool,
}

impl vte::Perform for Asides {
    fn csi_dispatch(&mut self, params: &vte::Params, intermediates: &[u8], _: bool, action: char) {
        for number in params.iter().filter_map(|parts| parts.first().copied()) {
            match (intermediates, action, number) {
                ([], 'c' | 'n', _) => self.question = Some((action, number)),
                (b"?", 'h' | 'l', 1000 | 1002 | 1003) => self.mouse = if action == 'h' { number } else { 0 },
                (b"?", 'h' | 'l', 1006) => self.has_sgr_mouse = action == 'h',
                _ => {}
            }
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        if intermediates.is_empty() && byte == b'c' {
            *self = Self::default();
        }
    }

    fn terminated(&self) -> bool {
        self.question.is_some()
    }
}

struct Screen {
    terminal: avt::Terminal,
    history: History,
    parser: vte::Parser,
    asides: Asides,
    /// The start of a character whose end is yet to come.
    partial: Vec<u8>,
    typed: VecDeque<u8>,
    /// The rows as the page has them.
    drawn: Vec<Value>,
    has_changed: bool,
    is_awaited: bool,
}

impl Screen {
    fn new(size: Winsize) -> Result<Self> {
        let terminal = avt::Terminal::new(size.ws_col.into(), size.ws_row.into());
        Ok(Self {
            terminal: terminal.map_err(|error| aio_sys::Error::new(error.to_string()))?,
            history: History::default(),
            parser: vte::Parser::default(),
            asides: Asides::default(),
            partial: Vec::new(),
            typed: VecDeque::new(),
            drawn: Vec::new(),
            has_changed: false,
            is_awaited: false,
        })
    }

    fn show(&mut self, mut output: &[u8]) {
        self.has_changed = true;
        while !output.is_empty() {
            let piece;
            (piece, output) = output.split_at(self.parser.advance_until_terminated(&mut self.asides, output));
            self.partial.extend(piece);
            let last = self.partial.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
            let is_unfinished = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
            let whole = self.partial.len() - if is_unfinished { last.len() } else { 0 };
            self.terminal.feed_with(&*String::from_utf8_lossy(&self.partial[..whole]), &mut self.history);
            self.partial.drain(..whole);
            let (cursor, (columns, _)) = (self.terminal.cursor(), self.terminal.size());
            match self.asides.question.take() {
                Some(('c', 0)) => self.type_in("\x1b[?62;22c"),
                Some(('n', 5)) => self.type_in("\x1b[0n"),
                Some(('n', 6)) => {
                    self.type_in(&format!("\x1b[{};{}R", cursor.row + 1, columns.min(cursor.col + 1)))
                }
                _ => {}
            }
        }
    }

    fn type_in(&mut self, text: &str) {
        if self.typed.len() + text.len() <= MAX_TYPED_BYTES {
            self.typed.extend(text.bytes());
        }
    }

    fn obey(&mut self, input: Input) {
        match input {
            Input::Keys(keys) => {
                // It should not wait behind a paste that nothing reads.
                if keys == "\x03" {
                    self.typed.clear();
                }
                self.type_in(&keys);
            }
            Input::Paste(text) => {
                // An escape character in it could end the brackets, and have the rest run.
                let mut text = text.replace("\r\n", "\r").replace('\n', "\r");
                text.retain(|letter| !letter.is_control() || matches!(letter, '\r' | '\t'));
                let is_bracketed = self.terminal.bracketed_paste_mode();
                self.type_in(&if is_bracketed { format!("\x1b[200~{text}\x1b[201~") } else { text });
            }
            Input::Size(columns, rows) => {
                let size = size_of(columns, rows);
                self.terminal.resize_with(size.ws_col.into(), size.ws_row.into(), &mut self.history);
                let _ = tcsetwinsize(std::io::stdout(), size);
                self.has_changed = true;
            }
            Input::All => {
                (self.history.unsent, self.history.is_cleared) = (self.history.rows.len(), true);
                (self.drawn, self.has_changed, self.is_awaited) = (Vec::new(), true, true);
            }
            Input::Next => self.is_awaited = true,
        }
    }

    /// What the page lacks, if it is ready for it.
    fn frame(&mut self) -> Option<Value> {
        if !self.has_changed || !self.is_awaited {
            return None;
        }
        let (history, mut bytes) = (&mut self.history, 0);
        let fits = |row: &Value| {
            bytes += row.to_string().len();
            bytes <= MAX_HISTORY_BYTES
        };
        let unsent = history.rows.range(history.rows.len() - history.unsent..);
        let past = Vec::from_iter(unsent.map(runs_of).take_while(fits));
        history.unsent -= past.len();
        (self.has_changed, self.is_awaited) = (history.unsent > 0, false);
        let rows = Vec::from_iter(self.terminal.screen().visible_rows().map(runs_of));
        let changed = rows.iter().enumerate().filter(|(at, row)| self.drawn.get(*at) != Some(row));
        let (cursor, (columns, _)) = (self.terminal.cursor(), self.terminal.size());
        let frame = json!({
            "first": self.drawn.is_empty(),
            "cleared": std::mem::take(&mut history.is_cleared),
            "history": past,
            "height": rows.len(),
            "rows": Vec::from_iter(changed),
            "cursor": [cursor.col.min(columns - 1), cursor.row, cursor.visible],
            "alternate": self.terminal.active_screen_kind() == ScreenKind::Alternate,
            "application": self.terminal.cursor_key_app_mode(),
            "mouse": if self.asides.has_sgr_mouse { self.asides.mouse } else { 0 },
        });
        self.drawn = rows;
        Some(frame)
    }
}

/// Whether it goes on in the next row, and its runs: text, cells, foreground, background and style. A character outside
/// ASCII is a run of its own, since a font may give it any width.
fn runs_of(row: &Row) -> Value {
    let cells = row.cells();
    let used = cells
        .iter()
        .rposition(|cell| cell.char() != ' ' || !cell.pen().is_default())
        .map_or(0, |last| last + 1);
    let cells = if row.wraps_to_next() { cells } else { &cells[..used] };
    let colour = |colour| match colour {
        Some(Color::Indexed(index)) => json!(index),
        Some(Color::RGB(rgb)) => json!(format!("#{:02x}{:02x}{:02x}", rgb.r, rgb.g, rgb.b)),
        None => Value::Null,
    };
    let styles = [
        Pen::is_bold,
        Pen::is_faint,
        Pen::is_italic,
        Pen::is_underline,
        Pen::is_strikethrough,
        Pen::is_inverse,
    ];
    let runs = cells.chunk_by(|one, next| {
        next.width() == 0
            || one.width() == 1 && one.pen() == next.pen() && one.char().is_ascii() && next.char().is_ascii()
    });
    let runs = runs.map(|run| {
        let (pen, text) = (
            run[0].pen(),
            String::from_iter(run.iter().filter(|cell| cell.width() > 0).map(|cell| cell.char())),
        );
        let style: u8 = styles.iter().zip(0..).map(|(has, bit)| u8::from(has(pen)) << bit).sum();
        json!([text, run.len(), colour(pen.foreground()), colour(pen.background()), style])
    });
    json!([row.wraps_to_next(), Vec::from_iter(runs)])
}

/// It outlives the shell, so that a page can still be shown the last screen.
pub fn run() -> Result<()> {
    let cannot = || "cannot serve the terminal";
    set_dumpable_behavior(DumpableBehavior::NotDumpable).context(cannot)?;
    let (master, server) = (std::io::stdout(), std::io::stdin().as_fd().try_clone_to_owned());
    let mut server = UnixStream::from(server.context(cannot)?);
    rustix::io::ioctl_fionbio(&master, true).context(cannot)?;
    let mut screen = Screen::new(rustix::termios::tcgetwinsize(&master).context(cannot)?)?;
    let (mut chunk, mut heard, mut is_open) = (vec![0; 16 << 10], Vec::new(), true);
    loop {
        let wanted = if screen.typed.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
        let mut fds = [PollFd::new(&server, PollFlags::IN), PollFd::new(&master, wanted)];
        rustix::io::retry_on_intr(|| poll(&mut fds[..1 + usize::from(is_open)], None)).context(cannot)?;
        if !fds[0].revents().is_empty() {
            let Ok(length @ 1..) = rustix::io::read(&server, &mut chunk[..]) else { return Ok(()) };
            for part in chunk[..length].split_inclusive(|byte| *byte == b'\n') {
                heard.extend(part);
                if part.ends_with(b"\n") {
                    screen.obey(super::parse(&std::mem::take(&mut heard))?);
                }
            }
        }
        if !screen.typed.is_empty() {
            let written = rustix::io::write(&master, screen.typed.as_slices().0);
            screen.typed.drain(..written.unwrap_or(0));
        }
        match rustix::io::read(&master, &mut chunk[..]) {
            Ok(length @ 1..) => screen.show(&chunk[..length]),
            Err(Errno::AGAIN | Errno::INTR) => {}
            _ => is_open = false,
        }
        if let Some(frame) = screen.frame() {
            server.write_all(format!("{frame}\n").as_bytes()).context(cannot)?;
        }
    }
}
