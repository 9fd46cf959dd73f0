//! Works out the new text of one file, and keeps account of what is ours in it.

use std::path::Path;

use aio_sys::{Error, Result, fail};
use serde_json::{Value, json};

use crate::clients::{List, Role};
use crate::format::{Syntax, json, markdown, toml};
use crate::record::Added;
use crate::server::{self, NAME};

/// What an installation puts into the files.
pub struct Wanted {
    pub server: Value,
    pub directive: String,
    pub tools_off: bool,
}

pub struct Draft<'a> {
    role: &'a Role,
    program: &'a Path,
    pub text: String,
    pub added: Added,
    /// Each change, for the user.
    pub changes: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(role: &'a Role, program: &'a Path, text: Option<&str>, mut added: Added) -> Self {
        added.file |= text.is_none();
        let text = match text {
            Some(text) if !text.trim().is_empty() || seed(role).is_empty() => text,
            blank => {
                added.blank = blank.map(String::from);
                seed(role)
            }
        };
        Self { role, program, text: text.into(), added, changes: Vec::new() }
    }

    pub fn has_our_server(&self) -> Result<bool> {
        let Role::Servers(syntax, table) = *self.role else { return Ok(false) };
        Ok(syntax.get(&self.text, &[table, NAME])?.is_some_and(|entry| server::is_ours(&entry, self.program)))
    }

    fn has_directive(&self) -> Result<bool> {
        Ok(matches!(self.role, Role::Instructions { .. }) && markdown::find(&self.text)?.is_some())
    }

    /// Something that only an installation writes. A server and its approval may be the user's own work.
    pub fn has_mark(&self) -> Result<bool> {
        let Role::Servers(syntax, table) = *self.role else { return self.has_directive() };
        let entry = syntax.get(&self.text, &[table, NAME])?.unwrap_or_default();
        Ok(server::is_ours(&entry, self.program) && entry["args"][2] == server::CURSORS_FOLDER)
    }

    pub fn has_approval(&self) -> Result<bool> {
        let Role::Lists(lists) = self.role else { return Ok(false) };
        lists
            .iter()
            .filter(|list| !list.denies)
            .try_fold(false, |found, list| Ok(found || json::contains(&self.text, list.keys, list.items[0])?))
    }

    /// Claude Code ignores a file that is not strict JSON, and with it the rules that turn its tools off.
    pub fn check_claude_reads_it(&self) -> Result<()> {
        if matches!(self.role, Role::Servers(Syntax::Json, _) | Role::Lists(_))
            && let Some(line) = json::loose_line(&self.text)
        {
            fail!(
                "line {line}: Claude Code itself cannot read this file; make it strict JSON, with no \
                 comments or trailing commas"
            );
        }
        Ok(())
    }

    /// Stands in for a lost record: all that an installation adds is taken to be ours. A list of tools counts
    /// only when it is complete, since users deny single tools themselves.
    pub fn adopt(&mut self) -> Result<()> {
        self.added.file = true;
        match self.role {
            Role::Servers(Syntax::Json, table) => _ = self.added.containers.insert(owned(&[table])),
            Role::Lists(lists) => {
                for List { keys, items, .. } in lists {
                    let held = items.iter().map(|item| json::contains(&self.text, keys, item));
                    if held.collect::<Result<Vec<_>>>()?.into_iter().all(|held| held) {
                        self.added.items.extend(items.iter().map(|&item| (keys.join("."), item.into())));
                        self.added.containers.extend((1..=keys.len()).map(|depth| owned(&keys[..depth])));
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// `is_first` says that an entry for this program is the user's work, not an earlier installation's.
    pub fn install(&mut self, wanted: &Wanted, is_first: bool) -> Result<()> {
        match *self.role {
            Role::Servers(syntax, table) => self.register(syntax, table, &wanted.server, is_first)?,
            Role::Lists(ref lists) => {
                for list in lists {
                    if list.denies && !wanted.tools_off { self.pull(list)? } else { self.push(list)? }
                }
            }
            Role::Instructions { .. } => {
                let before = self.text.clone();
                markdown::set(&mut self.text, &wanted.directive)?;
                self.changes.extend((self.text != before).then(|| "set the usage directive".into()));
            }
        }
        self.prune()
    }

    pub fn uninstall(&mut self) -> Result<()> {
        match *self.role {
            Role::Servers(syntax, table) if self.has_our_server()? => {
                if let Some(own) = &self.added.replaced_server {
                    if syntax.get(&self.text, &[table, NAME])?.as_ref() != Some(own) {
                        match &self.added.replaced_lines {
                            Some(lines) => toml::set_lines(&mut self.text, &[table, NAME], lines)?,
                            None => syntax.set(&mut self.text, &[table, NAME], own)?,
                        }
                        self.changes.push(format!("put back your own entry for the server {NAME}"));
                    }
                } else {
                    syntax.remove(&mut self.text, &[table, NAME])?;
                    self.changes.push(format!("remove the server {NAME}"));
                }
            }
            Role::Lists(ref lists) => lists.iter().try_for_each(|list| self.pull(list))?,
            Role::Instructions { .. } if self.has_directive()? => {
                markdown::remove(&mut self.text)?;
                self.changes.push("remove the usage directive".into());
            }
            _ => {}
        }
        self.prune()
    }

    /// The file's new text, or `None` if it is to go.
    pub fn result(&self, may_go: bool) -> Option<&str> {
        // A client may have reformatted the file since.
        let is_bare = self.text.split_whitespace().collect::<String>()
            == seed(self.role).split_whitespace().collect::<String>();
        match &self.added.blank {
            Some(blank) if is_bare => Some(blank),
            _ if is_bare && self.added.file && may_go => None,
            _ => Some(&self.text),
        }
    }

    fn register(&mut self, syntax: Syntax, table: &str, entry: &Value, is_first: bool) -> Result<()> {
        let old = syntax.get(&self.text, &[table, NAME])?;
        if old.is_some() && !self.has_our_server()? {
            return Err(Error::new(format!("it has a server named {NAME} that is not aio-mcp"))
                .with_remedy("rename or remove that server"));
        }
        if is_first && syntax == Syntax::Toml {
            self.added.replaced_lines = toml::lines_of(&self.text, &[table, NAME])?;
        }
        if old.as_ref() != Some(entry) {
            if syntax == Syntax::Json {
                self.ensure(&[table], &json!({}))?;
            }
            syntax.set(&mut self.text, &[table, NAME], entry)?;
            self.changes.push(format!("{} the server {NAME}", if old.is_some() { "update" } else { "add" }));
        }
        if is_first {
            self.added.replaced_server = old;
        }
        Ok(())
    }

    fn push(&mut self, List { keys, items, .. }: &List) -> Result<()> {
        let mut new = Vec::new();
        for &item in *items {
            if !json::contains(&self.text, keys, item)? {
                self.ensure(keys, &json!([]))?;
                json::push(&mut self.text, keys, item)?;
                self.added.items.insert((keys.join("."), item.into()));
                new.push(item);
            }
        }
        self.changes
            .extend((!new.is_empty()).then(|| format!("add {} to {}", new.join(", "), keys.join("."))));
        Ok(())
    }

    fn pull(&mut self, List { keys, items, .. }: &List) -> Result<()> {
        let (list, mut gone) = (keys.join("."), Vec::new());
        for &item in items.iter().rev() {
            if self.added.items.remove(&(list.clone(), item.into()))
                && json::contains(&self.text, keys, item)?
            {
                json::pull(&mut self.text, keys, item)?;
                gone.insert(0, item);
            }
        }
        self.changes.extend((!gone.is_empty()).then(|| format!("remove {} from {list}", gone.join(", "))));
        Ok(())
    }

    fn ensure(&mut self, keys: &[&str], empty: &Value) -> Result<()> {
        if json::get(&self.text, keys)?.is_none() {
            self.ensure(&keys[..keys.len() - 1], &json!({}))?;
            json::set(&mut self.text, keys, empty)?;
            self.added.containers.insert(owned(keys));
        }
        Ok(())
    }

    /// Removes the objects and lists that were added and are empty again, inner ones first.
    fn prune(&mut self) -> Result<()> {
        for container in self.added.containers.clone().iter().rev() {
            let keys: Vec<_> = container.iter().map(String::as_str).collect();
            if !keys.is_empty() && json::is_empty(&self.text, &keys)? {
                json::remove(&mut self.text, &keys)?;
                self.added.containers.remove(container);
            }
        }
        Ok(())
    }
}

/// The text of a file with nothing in it.
fn seed(role: &Role) -> &'static str {
    match role {
        Role::Servers(Syntax::Toml, _) => "",
        Role::Servers(Syntax::Json, _) | Role::Lists(_) => "{\n}\n",
        Role::Instructions { header } => header,
    }
}

fn owned(keys: &[&str]) -> Vec<String> {
    keys.iter().map(|&key| key.into()).collect()
}
