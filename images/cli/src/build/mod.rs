//! `build`: runs a recipe's steps, each of which becomes a cached layer.

mod copy;
mod programs;
mod recipe;
mod skeleton;
mod stack;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use aio_archive::{Digest, Hashing};
use aio_packages::{Local, Requirement};
use aio_profiles::{DEFAULT_PATH, Network};
use aio_store::oci::to_json;
use aio_store::{Image, Store};
use aio_sys::output::print_line;
use aio_sys::paths::companion;
use aio_sys::process::die_with_caller;
use aio_sys::state::StateDir;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};
use recipe::{Base, Recipe, Step};
pub use stack::add_layer;

use crate::args::TransferArgs;
use crate::names::{new_name, stored};
use crate::progress::say;
use crate::pull::pull;
use crate::resolve::Wanted;

/// How many recipes may be based on one another.
const MAX_NESTING: usize = 16;
const PROXY_VARIABLES: [&str; 2] = ["*_proxy", "*_PROXY"];

#[derive(clap::Args)]
pub struct BuildArgs {
    /// A TOML file, or a built-in recipe: base, dev or all-in-one
    recipe: PathBuf,
    /// The image's name [default: the recipe's]
    #[arg(short = 't', long, visible_alias = "tag", value_name = "NAME")]
    name: Option<String>,
    /// The steps' network
    #[arg(long, value_name = "none|host", default_value = "none", value_parser = none_or_host)]
    net: Network,
    /// Run every step again
    #[arg(long)]
    no_cache: bool,
}

fn none_or_host(text: &str) -> Result<Network, &'static str> {
    text.parse()
        .ok()
        .filter(|net| matches!(net, Network::None | Network::Host))
        .ok_or("expected none or host")
}

struct Builder<'a> {
    args: &'a BuildArgs,
    state: &'a StateDir,
    store: Store,
}

pub fn build(state: &StateDir, args: &BuildArgs) -> Result<()> {
    let recipe = Recipe::load(&args.recipe)?;
    let name = new_name(args.name.as_ref().unwrap_or(&recipe.name));
    let name = name.map_err(|error| error.with_remedy("set name in the recipe, or use --name"))?;
    let builder = Builder { args, state, store: Store::new(state) };
    let (store, image) = (&builder.store, builder.follow(&recipe, 1)?);
    // A project's recipe must not replace an image that other projects run.
    let key = Digest::of(&to_json(&(name.full(), recipe.origin.as_os_str().as_encoded_bytes())));
    let [present, own] =
        [store.find(&name)?, store.recall(&key)?].map(|image| image.map(|image| image.digest));
    if args.name.is_none() && present.is_some() && present != own && present != Some(image.digest) {
        return Err(Error::new(format!("the image {name} exists, and this recipe did not make it"))
            .with_remedy(format!("\"--name {name}\" replaces it, and the steps are cached")));
    }
    store.remember(&key, &image).and_then(|()| store.tag(&image, &name))?;
    say(format_args!("built {name}"));
    print_line(image.digest)
}

impl Builder<'_> {
    fn follow(&self, recipe: &Recipe, nesting: usize) -> Result<Image> {
        let mut image = self.base(recipe, nesting)?;
        // The steps see these two.
        image = stack::change_settings(&self.store, &image, |settings| {
            for (name, value) in recipe.env.iter().filter_map(|text| text.split_once('=')) {
                settings.set_variables(&[expand(name, value, &settings.env)]);
            }
            recipe.workdir.iter().for_each(|path| settings.working_dir.clone_from(path));
        })?;
        for (at, step) in recipe.steps.iter().enumerate() {
            let title = format!("{} [{}/{}] {}", recipe.name, at + 1, recipe.steps.len(), describe(step));
            image = self.take(recipe, step, &image, &title).context(|| &title)?;
        }
        stack::change_settings(&self.store, &image, |settings| {
            recipe.user.iter().for_each(|user| settings.user.clone_from(user));
            if let Some(entrypoint) = &recipe.entrypoint {
                // The base's command was meant for its own entrypoint.
                (settings.entrypoint, settings.cmd) = (entrypoint.clone(), Vec::new());
            }
            recipe.command.iter().for_each(|command| settings.cmd.clone_from(command));
        })
    }

    fn base(&self, recipe: &Recipe, nesting: usize) -> Result<Image> {
        match &recipe.base {
            Base::Nothing => add_layer(&self.store, None, |out| {
                skeleton::archive()
                    .and_then(|bytes| fs::write(out, bytes))
                    .context(|| "cannot write the first layer")
            }),
            Base::Recipe(_) if nesting == MAX_NESTING => {
                fail!("the recipes are based on one another in a circle, or more than {MAX_NESTING} deep")
            }
            Base::Recipe(name) => self.follow(&recipe.load_base(name)?, nesting + 1),
            // A bare digest parses as a tag of Docker Hub's repository "sha256".
            Base::Image(digest) if digest.to_string().starts_with("sha256:") => {
                stored(&self.store, &digest.to_string())
            }
            // Without the tag that parsing has added, it may be the start of a digest.
            Base::Image(reference) => {
                match self.store.lookup(reference.to_string().trim_end_matches(":latest"))? {
                    Some(image) => Ok(image),
                    None => pull(&self.store, reference, &Wanted::new(None)?, &TransferArgs::default()),
                }
            }
        }
    }

    fn take(&self, recipe: &Recipe, step: &Step, base: &Image, title: &str) -> Result<Image> {
        // All that the layer depends on besides its base, and how to make it.
        let cached = |inputs: &[String], write: &dyn Fn(&Path) -> Result<()>| {
            let key = Digest::of(&to_json(&(base.digest, describe(step), inputs)));
            if let Some(image) = self.store.recall(&key)?.filter(|_| !self.args.no_cache) {
                say(format_args!("{}: cached", escaped(title)));
                return Ok(image);
            }
            say(escaped(title));
            let image = add_layer(&self.store, Some(base), write)?;
            self.store.remember(&key, &image).map(|()| image)
        };
        let by_content = |write: &dyn Fn(&mut dyn io::Write) -> Result<()>| {
            let mut hashing = Hashing::new(io::sink());
            write(&mut hashing)?;
            cached(&[hashing.finish().0.hex()], &|out| {
                write(&mut File::create(out).context(|| "cannot write the layer")?)
            })
        };
        match step {
            Step::Run(words) => cached(words, &|out| self.run(base, words, self.args.net, out)),
            Step::Packages(wanted) => {
                let local = Local::new(self.state);
                let names: Vec<_> = wanted.iter().map(Requirement::to_string).collect();
                let _lease = local.lease()?;
                let linked = local.plan_links(wanted, &[]).or_else(|_| {
                    finish(self.program("aio-pkg")?.args(["fetch", "--"]).args(&names))?;
                    local.plan_links(wanted, &[])
                })?;
                let copies = linked.iter().map(|package| package.copy.display().to_string());
                let command = [["aio-pkg", "install", "--"].map(String::from).as_slice(), &names].concat();
                cached(&names.iter().cloned().chain(copies).collect::<Vec<_>>(), &|out| {
                    self.run(base, &command, Network::None, out)
                })
            }
            Step::Copy { from, to } => {
                let files = self.store.stack(base);
                by_content(&|out| {
                    copy::write(recipe.folder.as_ref(), from, to, &files, self.state.path(), out)
                })
            }
            Step::Programs { to } => by_content(&|out| programs::write(to, &self.store.stack(base), out)),
        }
    }

    fn run(&self, base: &Image, words: &[String], net: Network, layer: &Path) -> Result<()> {
        let mut command = self.program("aio-run")?;
        command.args(["--profile", "build", "--workspace", "none", "--entrypoint", ""]);
        command.args(["--image", &base.digest.to_string(), "--save-layer"]).arg(layer);
        if net == Network::Host {
            command.args(["--net", "host"]).args(PROXY_VARIABLES.iter().flat_map(|name| ["--env", name]));
        }
        finish(command.arg("--").args(words))
    }

    /// It runs outside any project, whose `aio.toml` would have a say.
    fn program(&self, name: &str) -> Result<Command> {
        let Some(path) = companion(name) else { fail!("it needs {name}, which is not installed") };
        let mut command = Command::new(path);
        command.env("AIO_HOME", self.state.path()).current_dir("/").stdin(Stdio::null()).stdout(io::stderr());
        Ok(command)
    }
}

fn finish(command: &mut Command) -> Result<()> {
    match die_with_caller(command)
        .status()
        .context(|| format!("cannot run {}", escaped(command.get_program())))?
    {
        status if status.success() => Ok(()),
        status => fail!("it failed ({status})"),
    }
}

/// Puts a variable's earlier value in place of its own name, as in `PATH=/opt/bin:$PATH`.
fn expand(name: &str, value: &str, earlier: &[String]) -> String {
    let before = earlier.iter().rev().find_map(|text| text.strip_prefix(name)?.strip_prefix('='));
    let before = before.or((name == "PATH").then_some(DEFAULT_PATH));
    let is_own = |part: &str| [format!("${name}"), format!("${{{name}}}")].contains(&part.into());
    let parts = value.split(':').filter_map(|part| if is_own(part) { before } else { Some(part) });
    format!("{name}={}", parts.collect::<Vec<_>>().join(":"))
}

fn describe(step: &Step) -> String {
    let whole = match step {
        Step::Packages(wanted) => wanted.iter().fold("packages".into(), |text, one| format!("{text} {one}")),
        Step::Copy { from, to } => format!("copy {} to {to}", Path::new(".").join(from).display()),
        Step::Programs { to } => format!("programs to {to}"),
        Step::Run(words) if words.starts_with(&["/bin/sh".into(), "-ec".into()]) => {
            format!("run {}", words[2..].join(" ").trim())
        }
        Step::Run(words) => format!("run {}", words.join(" ")),
    };
    format!("{:.80}", whole.lines().next().unwrap_or_default())
}
