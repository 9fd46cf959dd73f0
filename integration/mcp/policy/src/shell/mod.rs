//! Finds every simple command in a bash script.
//!
//! brush-parser supplies the grammar, and not the tokens. Its tokenizer recurses without a bound and loops on
//! an empty here-document tag, and its grammar panics on a large descriptor number and backtracks
//! exponentially on parentheses. So it sees only keywords, operators and numbered stand-ins for words.

mod grammar;
mod tokens;
mod words;

pub const MAX_BYTES: usize = 512 * 1024;
pub const MAX_TOKENS: usize = 20_000;
pub const MAX_DEPTH: usize = 24;
/// The grammar reads the last branch of a `case` twice, at each level.
pub const MAX_CASE_DEPTH: usize = 4;

/// Stands in a word for what only the running shell knows. It is an expansion itself, so it stays unknown
/// when the word is read again as a script.
pub const UNKNOWN: &str = "${_}";

#[derive(Clone, Debug, Default)]
pub struct Word {
    /// Without its quotes.
    pub text: String,
    /// Holds an expansion or a pattern.
    pub dynamic: bool,
    /// Holds an expansion that can become any number of words.
    pub splits: bool,
    pub quoted: bool,
    pub assignment: bool,
    /// The program that an expansion names, as `$(which git)` and `${GIT:-git}` do.
    pub names: Option<String>,
}

impl Word {
    pub fn literal(text: &str) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn unknown() -> Self {
        Self { dynamic: true, splits: true, ..Self::literal(UNKNOWN) }
    }

    /// As a command's name, without its folder.
    pub fn program(&self) -> &str {
        let path = self.names.as_deref().unwrap_or(&self.text);
        if path.starts_with("@changesets/cli") {
            return "changeset";
        }
        // npx takes `npm@10`.
        path.rsplit('/').next().and_then(|file| file.split('@').next()).unwrap_or_default()
    }

    pub fn may_hide_a_flag(&self) -> bool {
        let named =
            self.text.split_once('=').is_some_and(|(name, _)| !name.contains(['$', '*', '?', '[', '{']));
        self.splits || self.dynamic && !named && self.text.starts_with(['-', '$', '*', '?', '[', '{'])
    }
}

/// The numbers index [`Script::words`].
#[derive(Default)]
pub struct Simple {
    pub words: Vec<usize>,
    /// A here-document or here-string.
    pub input: Option<usize>,
    /// Its output is the input of the next command in [`Script::commands`].
    pub feeds_next: bool,
}

#[derive(Default)]
pub struct Script {
    pub words: Vec<Word>,
    pub commands: Vec<Simple>,
    /// The first thing that keeps `commands` from being all that the script can run.
    pub doubt: Option<&'static str>,
}

/// The limit that a script is over.
pub struct TooMuch(pub String);

/// What is left for one call, which the scripts inside its script share.
pub struct Budget {
    bytes: usize,
    tokens: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { bytes: MAX_BYTES, tokens: MAX_TOKENS }
    }
}

impl Budget {
    pub fn spend_bytes(&mut self, count: usize) -> Result<(), TooMuch> {
        let left = self.bytes.checked_sub(count);
        self.bytes = left.ok_or_else(|| TooMuch(format!("{} KiB", MAX_BYTES / 1024)))?;
        Ok(())
    }

    fn spend_token(&mut self) -> Result<(), TooMuch> {
        let left = self.tokens.checked_sub(1);
        self.tokens = left.ok_or_else(|| TooMuch(format!("{MAX_TOKENS} words and operators")))?;
        Ok(())
    }
}

pub fn check_depth(depth: usize) -> Result<(), TooMuch> {
    if depth > MAX_DEPTH { Err(TooMuch(format!("{MAX_DEPTH} levels of nesting"))) } else { Ok(()) }
}

pub fn parse(text: &str, budget: &mut Budget) -> Result<Script, TooMuch> {
    budget.spend_bytes(text.len())?;
    let mut script = Script::default();
    Reader { rest: text, depth: 0, documents: Vec::new(), script: &mut script, budget }.list(false)?;
    Ok(script)
}

const BAD_SYNTAX: &str = "syntax that cannot be parsed";

/// A here-document whose body starts on the next line.
struct Document {
    /// Holds the tag until the body is read.
    word: usize,
    strips_tabs: bool,
}

struct Reader<'a> {
    rest: &'a str,
    depth: usize,
    documents: Vec<Document>,
    script: &'a mut Script,
    budget: &'a mut Budget,
}

impl Reader<'_> {
    fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    fn take(&mut self) -> Option<char> {
        let next = self.peek()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    /// Like bash, reads through a backslash and newline in the middle of `prefix`.
    fn eat(&mut self, prefix: &str) -> bool {
        let after =
            prefix.chars().try_fold(self.rest, |rest, c| rest.trim_start_matches("\\\n").strip_prefix(c));
        after.inspect(|rest| self.rest = rest).is_some()
    }

    fn doubt(&mut self, why: &'static str) {
        self.script.doubt.get_or_insert(why);
    }

    fn keep(&mut self, word: Word) -> usize {
        self.script.words.push(word);
        self.script.words.len() - 1
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, TooMuch>) -> Result<T, TooMuch> {
        self.budget.spend_token()?;
        self.depth += 1;
        check_depth(self.depth)?;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// A reader of other text that adds to the same script.
    fn aside<'b>(&'b mut self, text: &'b str) -> Reader<'b> {
        Reader {
            rest: text,
            depth: self.depth,
            documents: Vec::new(),
            script: self.script,
            budget: self.budget,
        }
    }
}
