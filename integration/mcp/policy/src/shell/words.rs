//! Reads one word: removes its quotes, and reads the commands in its expansions.

use super::{BAD_SYNTAX, Reader, TooMuch, UNKNOWN, Word};

pub const EVALUATES: &str = "arithmetic or an expansion that can evaluate a variable's value as code";

/// How far to look for the `))` that tells arithmetic from two subshells.
const ARITHMETIC_LOOKAHEAD: usize = 1024;

fn in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn is_assignment(text: &str) -> bool {
    let after = text.trim_start_matches(in_name);
    text.starts_with(|c: char| in_name(c) && !c.is_ascii_digit())
        && (after.starts_with('=')
            || after.starts_with("+=")
            || after.starts_with('[') && after.contains("]="))
}

/// Whether the text after `${` neither assigns nor evaluates a subscript, an offset or a prompt.
fn is_plain_parameter(text: &str) -> bool {
    let name = text.strip_prefix('#').unwrap_or(text);
    let operators: &[&str] = if name.starts_with(in_name) {
        &["}", ":-", ":+", ":?", "-", "+", "#", "%", "/", "^", ","]
    } else {
        &["}", "@}", "*}", "?}"]
    };
    operators.iter().any(|operator| name.trim_start_matches(in_name).starts_with(operator))
}

/// The program that a substitution looks up, or a variable's default.
fn named_program(expansion: &str) -> Option<&str> {
    let name = if let Some(parameter) = expansion.strip_prefix("${") {
        parameter.trim_start_matches(in_name).trim_start_matches(':').strip_prefix(['-', '='])?
    } else {
        let command = expansion.trim_start_matches(['$', '(', '`', ' ']);
        let lookups = ["which ", "command -v ", "type -p ", "type -P "];
        lookups.iter().find_map(|lookup| command.strip_prefix(lookup))?
    };
    name.split([' ', '"', '\'', '`', ')', '}']).find(|part| !part.is_empty())
}

impl Reader<'_> {
    pub(super) fn word(&mut self) -> Result<Word, TooMuch> {
        self.budget.spend_token()?;
        let start = self.rest;
        let mut word = Word::default();
        let (mut bracket, mut brace, mut alternatives) = (false, false, false);
        while let Some(c) = self.peek() {
            if self.rest.starts_with("\\\n") {
                self.rest = self.rest.trim_start_matches("\\\n");
                continue;
            }
            if matches!(c, '<' | '>') && (self.eat("<(") || self.eat(">(")) {
                self.doubt("process substitution");
                self.substitution(&mut word, true)?;
                continue;
            }
            if c == '(' && !word.quoted && word.text.ends_with(['=', '@', '!', '?', '+', '*']) {
                self.take();
                self.doubt("an array or an extended pattern");
                self.nested(|reader| reader.enclosed('(', ')'))?;
                word.dynamic = true;
                continue;
            }
            if matches!(c, ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '<' | '>') {
                break;
            }
            self.take();
            if !self.special(c, &mut word)? {
                bracket |= c == '[';
                brace |= c == '{';
                alternatives |= brace && (c == ',' || c == '.' && word.text.ends_with('.'));
                word.dynamic |= matches!(c, '*' | '?') || c == ']' && bracket || c == '}' && alternatives;
                word.text.push(c);
            }
        }
        let written = &start[..start.len() - self.rest.len()];
        word.assignment = is_assignment(written);
        if word.text == UNKNOWN && word.dynamic {
            word.names = named_program(written.trim_matches('"')).map(str::to_owned);
        }
        Ok(word)
    }

    /// Reads what `c` starts outside quotes, unless it is an ordinary character.
    fn special(&mut self, c: char, word: &mut Word) -> Result<bool, TooMuch> {
        match c {
            '\\' => word.text.push(self.take().unwrap_or('\\')),
            '\'' => {
                let (text, rest) = self.rest.split_once('\'').unwrap_or_else(|| {
                    self.doubt(BAD_SYNTAX);
                    (self.rest, "")
                });
                word.text.push_str(text);
                self.rest = rest;
            }
            '"' => self.expanding(word, Some('"'))?,
            '$' if self.eat("\"") => self.expanding(word, Some('"'))?,
            '$' if self.eat("'") => self.ansi_c(word),
            '$' => return self.dollar(word, false).map(|()| true),
            '`' => return self.backquotes(word, false).map(|()| true),
            _ => return Ok(false),
        }
        word.quoted = true;
        Ok(true)
    }

    /// The inside of double quotes, or with no `end` a here-document.
    pub(super) fn expanding(&mut self, word: &mut Word, end: Option<char>) -> Result<(), TooMuch> {
        loop {
            match self.take() {
                next if next == end => return Ok(()),
                None => {
                    self.doubt(BAD_SYNTAX);
                    return Ok(());
                }
                Some('\\') => match self.take() {
                    Some('\n') | None => {}
                    Some(c) if matches!(c, '$' | '`' | '\\') || Some(c) == end => word.text.push(c),
                    Some(c) => word.text.extend(['\\', c]),
                },
                Some('$') => self.dollar(word, true)?,
                Some('`') => self.backquotes(word, true)?,
                Some(c) => word.text.push(c),
            }
        }
    }

    fn ansi_c(&mut self, word: &mut Word) {
        let mut text = String::new();
        loop {
            match self.take() {
                Some('\'') => break,
                Some('\\') => text.push(self.ansi_c_escape(word)),
                Some(c) => text.push(c),
                None => break self.doubt(BAD_SYNTAX),
            }
        }
        word.text.extend(text.chars().take_while(|&c| c != '\0'));
    }

    fn ansi_c_escape(&mut self, word: &mut Word) -> char {
        let (radix, most) = match self.peek() {
            Some('0'..='7') => (8, 3),
            _ => match self.take().unwrap_or('\\') {
                'x' => (16, 2),
                'u' => (16, 4),
                'U' => (16, 8),
                'n' => return '\n',
                't' => return '\t',
                c @ ('\\' | '\'' | '"' | '?') => return c,
                c => {
                    word.dynamic |= c == 'c';
                    return char::REPLACEMENT_CHARACTER;
                }
            },
        };
        let length = self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        if digits.is_empty() {
            self.doubt(BAD_SYNTAX);
        }
        let code =
            u32::from_str_radix(digits, radix).ok().map(|code| if radix == 8 { code & 0xff } else { code });
        code.and_then(char::from_u32).unwrap_or(char::REPLACEMENT_CHARACTER)
    }

    fn dollar(&mut self, word: &mut Word, quoted: bool) -> Result<(), TooMuch> {
        self.rest = self.rest.trim_start_matches("\\\n");
        let start = self.rest;
        if self.arithmetic()? {
        } else if self.eat("(") {
            return self.substitution(word, quoted);
        } else if self.eat("[") {
            self.doubt(EVALUATES);
            self.nested(|reader| reader.enclosed('[', ']'))?;
        } else if self.eat("{") {
            if !is_plain_parameter(self.rest) {
                self.doubt(EVALUATES);
            }
            self.nested(|reader| reader.enclosed('}', '}'))?;
        } else if self.rest.starts_with(in_name) {
            self.rest = self.rest.trim_start_matches(in_name);
        } else if self.rest.starts_with(['@', '*', '#', '?', '-', '$', '!']) {
            self.take();
        } else {
            word.text.push('$');
            return Ok(());
        }
        expands(word, quoted && !start.starts_with('@') && !start.starts_with("{@"));
        Ok(())
    }

    /// Reads `((...))`, if that comes next.
    pub(super) fn arithmetic(&mut self) -> Result<bool, TooMuch> {
        let Some(inside) = self.rest.strip_prefix("((") else { return Ok(false) };
        let mut open = 1;
        let end = inside.bytes().take(ARITHMETIC_LOOKAHEAD).position(|byte| {
            open += i32::from(byte == b'(') - i32::from(byte == b')');
            open == 0
        });
        let Some(end) = end.filter(|&end| inside[end..].starts_with("))")) else {
            self.doubt(EVALUATES);
            return Ok(false);
        };
        if !inside[..end].chars().all(|c| c.is_ascii_digit() || " +-*/%()<>=!&|^~".contains(c)) {
            self.doubt(EVALUATES);
        }
        self.rest = &inside[end + 2..];
        self.nested(|reader| reader.aside(&inside[..end]).expanding(&mut Word::default(), None))?;
        Ok(true)
    }

    /// Skips to the matching `close`, and reads the expansions on the way.
    fn enclosed(&mut self, open: char, close: char) -> Result<(), TooMuch> {
        let (mut level, mut ignored, mut after_blank) = (1, Word::default(), true);
        while let Some(c) = self.take() {
            match c {
                '#' if open == '(' && after_blank => self.skip_line(),
                '<' | '>' if self.eat("(") => {
                    self.doubt("process substitution");
                    self.substitution(&mut ignored, true)?;
                }
                _ if c == close && level == 1 => return Ok(()),
                _ if c == close => level -= 1,
                _ if c == open => level += 1,
                _ => {
                    // Whether single quotes quote here depends on the operator and on the quotes around it.
                    if c == '\'' || c == '$' && self.rest.starts_with('\'') {
                        self.doubt("single quotes inside an expansion");
                    }
                    self.special(c, &mut ignored)?;
                }
            }
            after_blank = c.is_ascii_whitespace();
        }
        self.doubt(BAD_SYNTAX);
        Ok(())
    }

    fn substitution(&mut self, word: &mut Word, quoted: bool) -> Result<(), TooMuch> {
        expands(word, quoted);
        let outer = std::mem::take(&mut self.documents);
        self.nested(|reader| reader.list(true))?;
        if !std::mem::replace(&mut self.documents, outer).is_empty() {
            self.doubt(BAD_SYNTAX);
        }
        Ok(())
    }

    fn backquotes(&mut self, word: &mut Word, quoted: bool) -> Result<(), TooMuch> {
        expands(word, quoted);
        let mut text = String::new();
        loop {
            match self.take() {
                Some('`') => break,
                Some('\\') if self.rest.starts_with(['`', '$', '\\']) => text.extend(self.take()),
                Some(c) => text.push(c),
                None => break self.doubt(BAD_SYNTAX),
            }
        }
        if text.contains("\\\"") {
            self.doubt("escaped quotes inside backquotes");
        }
        self.nested(|reader| reader.aside(&text).list(false))
    }
}

fn expands(word: &mut Word, stays_one_word: bool) {
    word.text.push_str(UNKNOWN);
    word.dynamic = true;
    word.splits |= !stays_one_word;
}
