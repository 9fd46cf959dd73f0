//! The commands that keep a catalogue: approving, rejecting and trusting.

use std::path::Path;
use std::time::SystemTime;

use aio_archive::Digest;
use aio_audit::Log;
use aio_sys::output::{print, print_line};
use aio_sys::state::StateDir;
use aio_sys::text::{count, escaped};
use aio_sys::{Error, Result, fail, paths};
use serde_json::{Value, json};

use crate::catalog::{Entry, REJECTION, State, place, statement};
use crate::draft::{FORMAT, render};
use crate::name::Choice;
use crate::submit::{SubmitArgs, submit};
use crate::{Catalog, Selector, say, show};

const MAX_REASON: usize = 1000;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Action {
    /// Add a version as pending, with its image pinned by digest
    #[command(args_override_self = true)]
    Submit(Box<SubmitArgs>),
    /// Show a version, how it differs from the last approved one, and what widens access
    Show {
        /// Without a version, the newest in any state
        #[arg(value_name = "NAME[@VERSION]")]
        definition: Selector,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Sign a version with your key, so that it runs
    Approve {
        #[arg(value_name = "NAME@VERSION")]
        definition: Selector,
        /// Only if it still has this digest, which "show" prints
        #[arg(long)]
        digest: Option<Digest>,
    },
    /// Record why a version must never run, also if it was approved
    Reject {
        #[arg(value_name = "NAME@VERSION")]
        definition: Selector,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        reason: String,
    },
    /// List every version with its state
    #[command(visible_alias = "ls")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print your public key, for others to trust
    Key,
    /// Accept the approvals of a key, or with no key list those that you accept
    Trust {
        /// What its owner's "aio-mcp catalog key" prints, or a file that holds it
        key: Option<String>,
    },
    /// Stop accepting the approvals of a key
    Untrust { key: String },
    /// Let "aio-image prune" delete the image of a version, or of every version
    Release {
        #[arg(value_name = "NAME[@VERSION]")]
        definition: Selector,
    },
}

pub fn act(folder: Option<&Path>, action: &Action) -> Result<()> {
    let (state, folder) = (StateDir::find()?, Catalog::chosen(folder)?);
    if folder.is_none() && matches!(action, Action::Submit(_)) {
        state.create("catalog")?;
    }
    let catalog = Catalog::open(&state, folder.as_deref())?;
    match action {
        Action::Submit(args) => submit(&catalog, args),
        Action::Show { definition, json } => show::one(&catalog, definition, *json),
        Action::Approve { definition, digest } => approve(&catalog, &named(&catalog, definition)?, *digest),
        Action::Reject { definition, reason } => {
            reject(&catalog, &named(&catalog, definition)?, reason.trim())
        }
        Action::List { .. } if folder.is_some() && !catalog.folder.exists() => {
            fail!("the catalogue {} does not exist", escaped(&catalog.folder.path))
        }
        Action::List { json } => show::all(&catalog, *json),
        Action::Key => print_line(catalog.own.signer()?.public),
        Action::Trust { key: None } => {
            let (own, others) = (catalog.own.key().map(|key| key + " (your own)"), catalog.own.trusted()?);
            print(|out| own.iter().chain(&others).try_for_each(|key| writeln!(out, "{}", escaped(key))))
        }
        Action::Trust { key: Some(key) } => trust(&catalog, &public_key(key)?),
        Action::Untrust { key } => untrust(&catalog, &public_key(key)?),
        Action::Release { definition } => release(&catalog, definition),
    }
}

/// What grants is done only once the log has taken it. What revokes is done first, since nothing may hold that up.
fn audit(catalog: &Catalog, kind: &str, data: Value) -> Result<()> {
    let record = json!({"event": "catalog", "sandbox": "catalog", "kind": kind, "data": data});
    Log::open(&catalog.own.0)?.write(&record)
}

/// For the audit log.
fn facts(catalog: &Catalog, entry: &Entry) -> Value {
    json!({
    "name": entry.name.as_str(), "version": entry.version.as_str(),
    "digest": entry.text.as_ref().ok().map(|text| Digest::of(text.as_bytes())),
    "folder": catalog.folder.path.to_string_lossy(),
    })
}

fn trust(catalog: &Catalog, key: &str) -> Result<()> {
    audit(catalog, "trust", json!({"key": key}))?;
    catalog.own.trust(key)?;
    print_line(format_args!("What {key} approves now runs here."))
}

fn untrust(catalog: &Catalog, key: &str) -> Result<()> {
    if catalog.own.key().as_deref() == Some(key) {
        fail!("that is your own key, which is always trusted; reject what should not run");
    }
    if !catalog.own.untrust(key)? {
        fail!("{key} was not trusted");
    }
    audit(catalog, "untrust", json!({"key": key})).unwrap_or_else(say);
    print_line(format_args!("{key} is no longer trusted."))
}

fn public_key(text: &str) -> Result<String> {
    aio_keys::read_public(text)?.ok_or_else(|| {
        Error::new("that is neither a public key nor a file that holds one")
            .with_remedy("give what its owner's \"aio-mcp catalog key\" prints")
    })
}

/// A decision is about one version, which a newer submission must not be able to take over.
fn named(catalog: &Catalog, Selector { name, choice }: &Selector) -> Result<Entry> {
    if let Choice::Exactly(version) = choice {
        return catalog.exactly(name, version);
    }
    let newest =
        catalog.entries(name)?.next().unwrap_or_else(|| Err(catalog.unknown(name, name.as_str())))?;
    fail!("name the version, as in {}", newest.label())
}

fn approve(catalog: &Catalog, entry: &Entry, reviewed: Option<Digest>) -> Result<()> {
    if matches!(entry.state, State::Rejected(_) | State::Altered) {
        entry.verdict()?;
    }
    let (definition, label) = (entry.definition()?, entry.label());
    if reviewed.is_some_and(|digest| digest != definition.digest) {
        fail!("{label} has changed since that review: its digest is {}", definition.digest);
    }
    let (root, folder) = (paths::real_or_future(&catalog.folder.path), place(&entry.name, &entry.version));
    if catalog.own.folder().starts_with(&root) {
        fail!(
            "the catalogue's folder holds {}, where your secret key belongs",
            escaped(&catalog.own.folder())
        );
    }
    let signer = catalog.own.signer()?;
    if entry.state == State::Approved(signer.public.clone()) {
        return print_line(format_args!("{label} was approved before."));
    }
    let comparison = show::Comparison::of(catalog, entry, &definition)?;
    catalog.stored_image(&definition)?;
    // Without its signature, an altered version looks pending.
    if !catalog.own.claim(&root.join(&folder), &definition.digest)? {
        let error =
            Error::new(format!("you have approved other content as {label}, and versions are immutable"));
        return Err(error.with_remedy("submit it as a new version"));
    }
    let text = entry.text.as_ref().map_err(Error::clone)?;
    let signature = signer.sign(text.as_bytes(), &statement(&label, &signer.public))?;
    let file = format!("approved-{:.16}.minisig", Digest::of(signer.public.as_bytes()).hex());
    let mut data = facts(catalog, entry);
    data["signer"] = signer.public.as_str().into();
    audit(catalog, "approve", data)?;
    catalog.folder.write(&folder, &file, &signature, true)?;
    print(|out| {
        writeln!(out, "Approved {label} ({}).", definition.digest)
            .and_then(|()| comparison.write_widenings(out))
    })
}

fn reject(catalog: &Catalog, entry: &Entry, reason: &str) -> Result<()> {
    if !(1..=MAX_REASON).contains(&reason.chars().count()) {
        fail!("--reason must have from 1 to {MAX_REASON} characters");
    }
    let record = render(&toml::Table::from_iter([
        ("format".into(), FORMAT.into()),
        ("reason".into(), reason.into()),
        ("time".into(), humantime::format_rfc3339_seconds(SystemTime::now()).to_string().into()),
    ]));
    let is_new = catalog.folder.write(&place(&entry.name, &entry.version), REJECTION, &record, false)?;
    // Reading it makes this machine remember it.
    catalog.entry(&entry.name, &entry.version)?;
    if is_new {
        let mut data = facts(catalog, entry);
        data["reason"] = reason.into();
        audit(catalog, "reject", data).unwrap_or_else(say);
    }
    let label = entry.label();
    match entry.state {
        _ if !is_new => print_line(format_args!("{label} was rejected before, and the first reason stays.")),
        State::Approved(_) => print_line(format_args!("Rejected {label}, which revokes its approval.")),
        _ => print_line(format_args!("Rejected {label}.")),
    }
}

fn release(catalog: &Catalog, Selector { name, choice }: &Selector) -> Result<()> {
    let entries = match choice {
        Choice::Exactly(version) => vec![catalog.exactly(name, version)?],
        Choice::Latest => vec![catalog.latest(name)?],
        Choice::Open => catalog.latest(name).and_then(|_| catalog.entries(name)?.collect())?,
    };
    let mut released = 0;
    for text in entries.iter().flat_map(|entry| &entry.text) {
        released += usize::from(catalog.own.release(&Digest::of(text.as_bytes()))?);
    }
    print_line(format_args!("Released the image of {}, until the next run.", count(released, "version")))
}
