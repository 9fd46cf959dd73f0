//! `catalog submit`: from flags and files to a pending version.

use std::path::{Path, PathBuf};

use aio_profiles::seccomp::Custom;
use aio_profiles::{Profile, WORKSPACE_PATH, WorkspaceMode, read_text};
use aio_sys::output::print_line;
use aio_sys::paths::normalize;
use aio_sys::text::escaped;
use aio_sys::{Error, Result, fail};
use toml::Value;

use crate::catalog::{DEFINITION, place};
use crate::definition::{Checked, complete};
use crate::draft::{Draft, FORMAT, render};
use crate::folder::MAX_FILE_BYTES;
use crate::image::Pin;
use crate::{Catalog, Definition, say, trial};

/// Each flag is kept as text under its key, and read as that key of a file is.
macro_rules! flags {
    ($($(#[$meta:meta])* $field:ident: $kind:ident,)*) => {
        #[derive(clap::Args)]
        pub struct SubmitArgs {
            /// A definition in TOML. The flags go over it.
            #[arg(value_name = "FILE")]
            path: Option<PathBuf>,
            /// The same as FILE
            #[arg(short, long, conflicts_with = "path")]
            file: Option<PathBuf>,
            $($(#[$meta])* #[arg(long)] $field: $kind<String>,)*
            /// Make the root filesystem read-only
            #[arg(long)]
            read_only: bool,
            /// Settings to start from: strict, build or a TOML file
            #[arg(long, value_name = "NAME|FILE")]
            profile: Option<PathBuf>,
        }

        impl SubmitArgs {
            fn flags(&self) -> Result<Draft> {
                let mut draft = Draft::default();
                $(if let Some(value) = self.$field.given() {
                    draft.set_flag(&stringify!($field).replace('_', "-"), value)?;
                })*
                if self.read_only {
                    draft.set_flag("read-only", true.into())?;
                }
                Ok(draft)
            }
        }
    };
}

flags! {
    /// Such as python-pytest, which gives the tool run_sandbox_python_pytest
    name: Option,
    /// Such as 1.0
    version: Option,
    /// What it is for, as the agent is told
    #[arg(value_name = "TEXT", allow_hyphen_values = true)]
    description: Option,
    /// A stored image, or one to pull
    #[arg(value_name = "REFERENCE")]
    image: Option,
    /// The program and its first arguments, quoted as in a shell [default: the image's]
    #[arg(value_name = "WORDS")]
    entrypoint: Option,
    /// What isolates the command [default: namespace]
    #[arg(value_name = "namespace|oci:RUNTIME|wasm|docker|lxc")]
    backend: Option,
    /// What happens to writes to the project [default: scratch]
    #[arg(value_name = "scratch|read|none|review|write")]
    workspace: Option,
    /// Limit memory, such as 512M
    #[arg(value_name = "SIZE")]
    memory: Option,
    /// Limit CPU time to this many CPUs
    #[arg(value_name = "NUMBER")]
    cpus: Option,
    /// Limit processes and threads
    #[arg(value_name = "NUMBER")]
    pids: Option,
    /// Kill everything after this time [default: 10m]
    #[arg(value_name = "TIME")]
    timeout: Option,
    /// The network [default: none]
    #[arg(value_name = "none|restricted|bridge|host")]
    net: Option,
    /// Restrict the network, and allow a name, address, range or @set (repeatable)
    #[arg(value_name = "HOST[:PORT]")]
    allow: Vec,
    /// Show a port of the host's loopback on the sandbox's (repeatable)
    #[arg(value_name = "PORT")]
    allow_host_port: Vec,
    /// Set a variable, or pass on that of whoever runs it (repeatable)
    #[arg(short, value_name = "NAME[=VALUE]")]
    env: Vec,
    /// Share a host path that starts with / or ~/ (repeatable)
    #[arg(short = 'v', value_name = "HOST[:GUEST][:ro|rw]")]
    mount: Vec,
    /// Add or resize a folder in memory (repeatable)
    #[arg(value_name = "PATH[:SIZE]")]
    tmpfs: Vec,
    /// The ids inside
    #[arg(value_name = "UID[:GID]")]
    user: Option,
    /// Grant a capability inside the sandbox (repeatable)
    #[arg(value_name = "CAP")]
    cap_add: Vec,
    /// Replace the system call filter with a copy of this profile in Docker's format
    #[arg(value_name = "FILE")]
    seccomp: Option,
    /// Start in this folder
    #[arg(short, value_name = "PATH")]
    workdir: Option,
}

trait Flag {
    fn given(&self) -> Option<Value>;
}

impl Flag for Option<String> {
    fn given(&self) -> Option<Value> {
        self.clone().map(Into::into)
    }
}

impl Flag for Vec<String> {
    fn given(&self) -> Option<Value> {
        (!self.is_empty()).then(|| self.clone().into())
    }
}

impl SubmitArgs {
    /// The keys of the profile, the file and the flags, and the folder that a path as the image starts from.
    fn draft(&self) -> Result<(Draft, PathBuf)> {
        let of_file = |path: &Path, text: String| {
            let draft = Draft::parse(&text.replace("\r\n", "\n"), &escaped(path).to_string())?;
            Result::<_>::Ok((draft, path.parent().unwrap_or(path).to_owned()))
        };
        let mut layers = Vec::new();
        if let Some(name) = &self.profile {
            layers.push(match Profile::read(name)? {
                Some(text) => of_file(name, text)?,
                None => {
                    let (mut draft, name) = (Draft::default(), name.to_string_lossy());
                    Profile::built_in(&name).and_then(|_| draft.set_flag("extends", (*name).into()))?;
                    (draft, PathBuf::new())
                }
            });
        }
        if let Some(path) = self.path.as_deref().or(self.file.as_deref()) {
            let path = if path == "-" { Path::new("/dev/stdin") } else { path };
            layers.push(of_file(path, read_text(path)?)?);
        }
        let (mut all, mut image_base) = (Draft::default(), PathBuf::new());
        for (mut layer, base) in layers.into_iter().chain([(self.flags()?, PathBuf::new())]) {
            if let Some(path) = layer.text("seccomp")? {
                let filter = read_text(&base.join(path)).map_err(|why| layer.fault("seccomp", why))?;
                Custom::parse(&filter, &[]).map_err(|why| layer.fault("seccomp", why))?;
                layer.values.remove("seccomp");
                layer.values.insert("seccomp-json".into(), filter.replace("\r\n", "\n").into());
            }
            if layer.values.contains_key("image") {
                image_base = base;
            }
            all.add(layer);
        }
        Ok((all, image_base))
    }
}

pub fn submit(catalog: &Catalog, args: &SubmitArgs) -> Result<()> {
    let (mut draft, base) = args.draft()?;
    let Checked { name, version, entrypoint, policy } = complete(&mut draft)?;
    for other in catalog.names()?.iter().filter(|other| **other != name && other.tool() == name.tool()) {
        if catalog.entries(other)?.next().is_some() {
            return Err(draft.fault("name", format_args!("{other} has the tool {} already", name.tool())));
        }
    }
    let (pin, image) = draft.needed("image", |text| {
        Pin::take(&catalog.store, text.trim(), &base, &format!("{name}:{version}"))
    })?;
    let entrypoint = entrypoint.unwrap_or_else(|| image.settings.entrypoint.clone());
    // Spelt out, so that the reviewer and the agent see it. Builders write / where nobody chose one.
    let workdir = Some(normalize(&Path::new("/").join(&image.settings.working_dir)))
        .filter(|path| path.parent().is_some() && policy.workdir.is_none());
    draft.values.extend(workdir.iter().map(|path| ("workdir".to_owned(), (*path.to_string_lossy()).into())));
    draft.values.remove("image-local");
    draft.values.extend([
        ("format".to_owned(), Value::from(FORMAT)),
        ("name".into(), name.as_str().into()),
        ("version".into(), version.as_str().into()),
        ("image".into(), pin.text.into()),
        ("entrypoint".into(), if entrypoint == [""] { Vec::new() } else { entrypoint }.into()),
    ]);
    draft.values.extend(pin.id.map(|id| ("image-id".to_owned(), id.to_string().into())));
    draft.values.extend(pin.is_local.then(|| ("image-local".to_owned(), true.into())));
    let text = render(&draft.values);
    if text.len() as u64 > MAX_FILE_BYTES {
        fail!("the definition is larger than the limit of {}", aio_profiles::Size(MAX_FILE_BYTES));
    }
    let (definition, folder) = (Definition::parse(&text, "the definition")?, place(&name, &version));
    let label = definition.label();
    if catalog.lookup(&name, &version)?.is_none() {
        if catalog.own.rejection(&definition.digest)?.is_some() {
            fail!("{label} was rejected before; submit it as a new version");
        }
        trial::check(&definition, &image)?;
        if let Some(path) = workdir.filter(|_| definition.workspace() != WorkspaceMode::None) {
            say(format_args!(
                "it starts in the image's folder {}; with --workdir {WORKSPACE_PATH} it would start in the project",
                escaped(&path)
            ));
        }
        catalog.own.hold(&definition.digest, &catalog.store, &image)?;
        if catalog.folder.write(&folder, DEFINITION, &text, false)? {
            return print_line(format_args!(
                "Submitted {label} as pending, with the image {}.\nReview it with \"aio-mcp catalog show {label}\".",
                definition.image.text
            ));
        }
    }
    // The folder may be new.
    let catalog = Catalog::open(&catalog.own.0, Some(&catalog.folder.path))?;
    let entry = catalog.exactly(&name, &version)?;
    match entry.definition() {
        Ok(known) if is_same(&known, &definition) => {
            print_line(format_args!("{} was submitted before, and is {}.", entry.label(), entry.state.word()))
        }
        _ => Err(Error::new(format!(
            "{} exists already with other content, and versions are immutable",
            entry.label()
        ))
        .with_remedy("submit it as a new version")),
    }
}

/// Two machines can know one image by different digests.
fn is_same(one: &Definition, other: &Definition) -> bool {
    let rest = |definition: &Definition| {
        let kept = definition.values.iter().filter(|(key, _)| !key.starts_with("image") && *key != "version");
        Vec::from_iter(kept.map(|(key, value)| (key.clone(), as_flag(value))))
    };
    (one.image.text == other.image.text || one.image.id == other.image.id) && rest(one) == rest(other)
}

/// A flag gives as text what a file may have as a number.
fn as_flag(value: &Value) -> Value {
    match value {
        Value::Integer(_) | Value::Float(_) => value.to_string().into(),
        Value::Array(items) => Value::Array(items.iter().map(as_flag).collect()),
        other => other.clone(),
    }
}
