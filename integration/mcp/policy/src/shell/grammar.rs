//! Groups tokens into simple commands.

use brush_parser::ast::{self, Command, CommandPrefixOrSuffixItem, CompoundCommand, CompoundList};
use brush_parser::{ParserOptions, SourceSpan, Token as Lexeme, parse_tokens};

use super::Simple;
use super::tokens::Token;

/// `None` if the tokens are not valid bash.
pub fn commands(tokens: &[Token]) -> Option<Vec<Simple>> {
    let span = SourceSpan::default();
    let mut lexemes = Vec::with_capacity(tokens.len());
    for token in tokens {
        let word = |text: String| Lexeme::Word(text, span.clone());
        let operator = |text: &str| Lexeme::Operator(text.into(), span.clone());
        match token {
            Token::Operator(text) => lexemes.push(operator(text)),
            Token::Keyword(text) => lexemes.push(word((*text).into())),
            Token::Word(index) => lexemes.push(word(format!("%{index}"))),
            Token::Input(index) => lexemes.extend([operator("<<<"), word(format!("%{index}"))]),
            Token::Redirection => lexemes.extend([operator(">"), word("%".into())]),
            // As a group, since a keyword may follow it directly.
            Token::Test => {
                lexemes.extend([word("{".into()), word("%".into()), operator(";"), word("}".into())])
            }
        }
    }
    let program = parse_tokens(&lexemes, &ParserOptions::default()).ok()?;
    let mut found = Found::default();
    program.complete_commands.iter().for_each(|list| found.list(list));
    Some(found.0)
}

/// Bash runs the lines before a syntax error, so tokens that do not parse are still judged: each run of words
/// counts as a command.
pub fn split(tokens: &[Token]) -> Vec<Simple> {
    let mut commands = Vec::new();
    let mut runs_on = true;
    for run in tokens.split_inclusive(|token| matches!(token, Token::Operator(_) | Token::Keyword(_))) {
        let mut simple = Simple::default();
        for token in run {
            match *token {
                Token::Word(index) if runs_on => simple.words.push(index),
                Token::Input(index) => simple.input = Some(index),
                _ => {}
            }
        }
        runs_on = !matches!(run.last(), Some(Token::Keyword("in" | "for" | "case" | "function")));
        commands.push(simple);
    }
    commands
}

#[derive(Default)]
struct Found(Vec<Simple>);

fn index(word: &ast::Word) -> Option<usize> {
    word.value.strip_prefix('%')?.parse().ok()
}

impl Found {
    fn list(&mut self, list: &CompoundList) {
        for ast::CompoundListItem(chain, _) in &list.0 {
            let others = chain.additional.iter().map(|(ast::AndOr::And(next) | ast::AndOr::Or(next))| next);
            for pipeline in [&chain.first].into_iter().chain(others) {
                for (at, command) in pipeline.seq.iter().enumerate() {
                    self.command(command);
                    if let [Command::Simple(_), Command::Simple(_), ..] = pipeline.seq[at..]
                        && let Some(simple) = self.0.last_mut()
                    {
                        simple.feeds_next = true;
                    }
                }
            }
        }
    }

    fn command(&mut self, command: &Command) {
        match command {
            Command::Simple(simple) => self.simple(simple),
            Command::Compound(compound, _) => self.compound(compound),
            Command::Function(function) => self.compound(&function.body.0),
            Command::ExtendedTest(..) => {}
        }
    }

    fn simple(&mut self, command: &ast::SimpleCommand) {
        let mut simple = Simple::default();
        simple.words.extend(command.word_or_name.as_ref().and_then(index));
        let prefix = command.prefix.iter().flat_map(|prefix| &prefix.0);
        for item in prefix.chain(command.suffix.iter().flat_map(|suffix| &suffix.0)) {
            match item {
                CommandPrefixOrSuffixItem::Word(word) => simple.words.extend(index(word)),
                CommandPrefixOrSuffixItem::IoRedirect(ast::IoRedirect::HereString(_, word)) => {
                    simple.input = index(word);
                }
                _ => {}
            }
        }
        self.0.push(simple);
    }

    fn compound(&mut self, compound: &CompoundCommand) {
        match compound {
            CompoundCommand::Arithmetic(_) => {}
            CompoundCommand::ArithmeticForClause(clause) => self.list(&clause.body.list),
            CompoundCommand::BraceGroup(group) => self.list(&group.list),
            CompoundCommand::Subshell(subshell) => self.list(&subshell.list),
            CompoundCommand::ForClause(clause) => self.list(&clause.body.list),
            CompoundCommand::Coprocess(coprocess) => self.command(&coprocess.body),
            CompoundCommand::CaseClause(clause) => {
                clause.cases.iter().flat_map(|case| &case.cmd).for_each(|list| self.list(list));
            }
            CompoundCommand::IfClause(clause) => {
                self.list(&clause.condition);
                self.list(&clause.then);
                for branch in clause.elses.iter().flatten() {
                    branch.condition.iter().for_each(|list| self.list(list));
                    self.list(&branch.body);
                }
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.list(&clause.0);
                self.list(&clause.1.list);
            }
        }
    }
}
