//! Cuts a list of commands into tokens, and bounds its nesting.

use super::words::EVALUATES;
use super::{BAD_SYNTAX, Document, MAX_CASE_DEPTH, Reader, Simple, TooMuch, Word, check_depth, grammar};

#[derive(Clone, Copy, PartialEq)]
pub enum Token {
    Operator(&'static str),
    Keyword(&'static str),
    Word(usize),
    /// A here-document or here-string.
    Input(usize),
    Redirection,
    /// `[[ ]]` or `(( ))`, which run no program.
    Test,
}

/// What the next word is.
#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Command,
    Argument,
    FunctionName,
    LoopVariable,
    AfterLoopVariable,
    CaseSubject,
    CaseIn,
    FirstPattern,
    Pattern,
}

#[derive(Default)]
struct List {
    tokens: Vec<Token>,
    place: Place,
    /// What closes each construct that is open.
    open: Vec<&'static str>,
    unbalanced: bool,
}

const REDIRECTIONS: [&str; 12] = ["<<<", "<<-", "<<", "<&", "<>", "<", "&>>", "&>", ">>", ">&", ">|", ">"];
const OPERATORS: [&str; 11] = [";;&", ";;", ";&", ";", "&&", "&", "||", "|&", "|", "(", ")"];
const KEYWORDS: [&str; 16] = [
    "if", "then", "elif", "else", "fi", "while", "until", "for", "select", "do", "done", "case", "esac", "{",
    "}", "function",
];

impl List {
    fn push(&mut self, tokens: &[Token], place: Place) {
        self.tokens.extend(tokens);
        self.place = place;
    }

    fn close(&mut self, closer: &str) {
        self.unbalanced |= self.open.pop_if(|open| *open == closer).is_none();
    }

    fn keyword(&mut self, keyword: &'static str) {
        let token = Token::Keyword(keyword);
        match keyword {
            "if" => self.open.push("fi"),
            "{" => self.open.push("}"),
            "while" | "until" | "for" | "select" => self.open.push("done"),
            "case" => self.open.push("esac"),
            "fi" | "}" | "done" | "esac" => self.close(keyword),
            _ => {}
        }
        match keyword {
            // The grammar has no `select`, which has the shape of `for`.
            "for" | "select" => self.push(&[Token::Keyword("for")], Place::LoopVariable),
            "function" => self.push(&[token], Place::FunctionName),
            // In braces, `esac )` cannot be taken for one more pattern.
            "case" => self.push(&[Token::Keyword("{"), token], Place::CaseSubject),
            "esac" => self.push(&[token, Token::Operator("\n"), Token::Keyword("}")], Place::Command),
            _ => self.push(&[token], Place::Command),
        }
    }

    fn operator(&mut self, operator: &'static str) {
        let token = Token::Operator(operator);
        match (operator, self.place) {
            ("(", Place::FirstPattern) | ("|", Place::Pattern) => self.push(&[token], Place::Pattern),
            (")", Place::Pattern) => self.push(&[token], Place::Command),
            (";;" | ";&" | ";;&", _) => {
                self.unbalanced |= self.open.last() != Some(&"esac");
                self.push(&[token], Place::FirstPattern);
            }
            ("(", _) => {
                self.open.push(")");
                // The line break keeps the grammar from trying `( (` as arithmetic.
                self.push(&[token, Token::Operator("\n")], Place::Command);
            }
            (")", _) => {
                self.close(")");
                if self.tokens.ends_with(&[Token::Operator("("), Token::Operator("\n")]) {
                    self.tokens.pop();
                }
                self.push(&[token], Place::Command);
            }
            ("\n", Place::CaseIn | Place::FirstPattern | Place::AfterLoopVariable) => self.tokens.push(token),
            ("|&", _) => self.push(&[Token::Operator("|")], Place::Command),
            _ => self.push(&[token], Place::Command),
        }
    }
}

impl Reader<'_> {
    /// Reads commands to the end of the text, or of the substitution that they are `inside`.
    pub(super) fn list(&mut self, inside: bool) -> Result<(), TooMuch> {
        let mut list = List::default();
        let mut closed = !inside;
        while self.skip_blanks() {
            if inside && list.place != Place::Pattern && !list.open.contains(&")") && self.eat(")") {
                closed = true;
                break;
            }
            self.token(&mut list)?;
            check_depth(self.depth + list.open.len())?;
            if list.open.iter().filter(|&&open| open == "esac").count() > MAX_CASE_DEPTH {
                return Err(TooMuch(format!("{MAX_CASE_DEPTH} levels of case")));
            }
        }
        let balanced = closed && !list.unbalanced && list.open.is_empty();
        let commands = balanced.then(|| grammar::commands(&list.tokens)).flatten().unwrap_or_else(|| {
            self.doubt(BAD_SYNTAX);
            grammar::split(&list.tokens)
        });
        self.script.commands.extend(commands);
        Ok(())
    }

    /// Skips comments too, and says whether anything is left.
    fn skip_blanks(&mut self) -> bool {
        while let Some(rest) = self.rest.strip_prefix([' ', '\t']).or_else(|| self.rest.strip_prefix("\\\n"))
        {
            self.rest = rest;
        }
        if self.rest.starts_with('#') {
            self.skip_line();
        }
        !self.rest.is_empty()
    }

    pub(super) fn skip_line(&mut self) {
        self.rest = self.rest.trim_start_matches(|c| c != '\n');
    }

    fn token(&mut self, list: &mut List) -> Result<(), TooMuch> {
        if self.eat("\n") {
            self.budget.spend_token()?;
            list.operator("\n");
            self.read_documents()?;
        } else if matches!(list.place, Place::Command | Place::LoopVariable) && self.arithmetic()? {
            let heads_a_loop = list.place == Place::LoopVariable;
            let token = if heads_a_loop { Token::Word(self.keep(Word::default())) } else { Token::Test };
            list.push(&[token], Place::Command);
        } else if let Some(operator) = self.redirection() {
            let token = self.target(operator)?;
            list.push(&[token], Place::Argument);
        } else if let Some(operator) = OPERATORS.into_iter().find(|operator| self.eat(operator)) {
            self.budget.spend_token()?;
            list.operator(operator);
        } else {
            let word = self.word()?;
            self.place_word(word, list)?;
        }
        Ok(())
    }

    fn redirection(&mut self) -> Option<&'static str> {
        let start = self.rest;
        self.rest = start.trim_start_matches(|c: char| c.is_ascii_digit());
        let found = self.rest.starts_with(['<', '>']) || start.starts_with('&');
        let operator = REDIRECTIONS.into_iter().find(|operator| found && self.eat(operator));
        let operator = operator.filter(|operator| operator.len() > 1 || !self.eat("("));
        if operator.is_none() {
            self.rest = start;
        }
        operator
    }

    fn target(&mut self, operator: &str) -> Result<Token, TooMuch> {
        self.skip_blanks();
        let target = self.word()?;
        if target.text.is_empty() && !target.quoted || target.dynamic && matches!(operator, "<<" | "<<-") {
            self.doubt(BAD_SYNTAX);
        }
        if !operator.starts_with("<<") {
            return Ok(Token::Redirection);
        }
        let word = self.keep(target);
        if operator != "<<<" {
            self.documents.push(Document { word, strips_tabs: operator == "<<-" });
        }
        Ok(Token::Input(word))
    }

    fn place_word(&mut self, word: Word, list: &mut List) -> Result<(), TooMuch> {
        let bare = if word.quoted { "" } else { word.text.as_str() };
        match (list.place, bare) {
            (Place::Command, "!") => {}
            (Place::Command, "coproc") => self.doubt("a coprocess"),
            (Place::Command, "time") if self.eat(" -p ") || !self.rest.trim_start().starts_with('-') => {}
            (Place::Command, "[[") => {
                self.test()?;
                list.push(&[Token::Test], Place::Command);
            }
            (Place::Command, _)
                if let Some(keyword) = KEYWORDS.into_iter().find(|&keyword| keyword == bare) =>
            {
                list.keyword(keyword);
            }
            (Place::FirstPattern, "esac") => list.keyword("esac"),
            (Place::AfterLoopVariable, "do") => list.keyword("do"),
            (Place::AfterLoopVariable, "in") => list.push(&[Token::Keyword("in")], Place::Argument),
            (Place::CaseIn, "in") => list.push(&[Token::Keyword("in")], Place::FirstPattern),
            (place, _) => {
                let next = match place {
                    Place::FunctionName => Place::Command,
                    Place::CaseSubject => Place::CaseIn,
                    Place::FirstPattern | Place::Pattern => Place::Pattern,
                    Place::LoopVariable => {
                        let assignment = self.keep(Word { assignment: true, ..word.clone() });
                        self.script.commands.push(Simple { words: vec![assignment], ..Simple::default() });
                        Place::AfterLoopVariable
                    }
                    _ => Place::Argument,
                };
                // `{name}>file` assigns to a variable, and the command may follow it.
                if bare.starts_with('{') && self.rest.starts_with(['<', '>']) {
                    self.doubt(EVALUATES);
                }
                list.push(&[Token::Word(self.keep(word))], next);
            }
        }
        Ok(())
    }

    /// Reads to the end of `[[ ]]`, in which operators separate no commands.
    fn test(&mut self) -> Result<(), TooMuch> {
        while self.skip_blanks() {
            let substitutes = self.rest.starts_with("<(") || self.rest.starts_with(">(");
            if !substitutes && self.rest.starts_with(['\n', ';', '&', '|', '(', ')', '<', '>']) {
                if self.take() == Some('\n') {
                    self.read_documents()?;
                }
                continue;
            }
            let word = self.word()?;
            match word.text.as_str() {
                "]]" if !word.quoted => return Ok(()),
                "-v" | "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge" => self.doubt(EVALUATES),
                _ => {}
            }
        }
        self.doubt(BAD_SYNTAX);
        Ok(())
    }

    fn read_documents(&mut self) -> Result<(), TooMuch> {
        for document in std::mem::take(&mut self.documents) {
            let tag = std::mem::take(&mut self.script.words[document.word]);
            let body = self.body(&tag, document.strips_tabs);
            let mut word = Word::default();
            if tag.quoted {
                word.text = body;
            } else {
                self.nested(|reader| reader.aside(&body).expanding(&mut word, None))?;
            }
            self.script.words[document.word] = word;
        }
        Ok(())
    }

    fn body(&mut self, tag: &Word, strips_tabs: bool) -> String {
        let (mut body, mut line_start) = (String::new(), 0);
        while !self.rest.is_empty() {
            let (line, rest) = self.rest.split_once('\n').unwrap_or((self.rest, ""));
            let line = if strips_tabs { line.trim_start_matches('\t') } else { line };
            self.rest = rest;
            body.push_str(line);
            if !tag.quoted && (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
                body.pop();
                continue;
            }
            match body[line_start..].strip_prefix(&tag.text) {
                Some("") => {
                    body.truncate(line_start);
                    break;
                }
                // In a substitution, bash also ends the document at such a line.
                Some(after) if self.depth > 0 && after.contains(')') => self.doubt(BAD_SYNTAX),
                _ => {}
            }
            body.push('\n');
            line_start = body.len();
        }
        body
    }
}
