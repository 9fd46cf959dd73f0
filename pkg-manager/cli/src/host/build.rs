//! Making a package of the tree that the catalogue assembles.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use aio_archive::{Compression, compress, pack_files, survey};
use aio_catalogue::{Assembled, Request, Source, assemble};
use aio_packages::resolve::{Want, resolve};
use aio_packages::stored::{self, Format};
use aio_packages::{ARCHITECTURE, Manifest, Package, Requirement, Version};
use aio_sys::output::print_line;
use aio_sys::text::{byte_size, escaped};
use aio_sys::{Context, Error, Result, fail};

use super::Repository;
use crate::sources::Sources;
use crate::team::remotes;
use crate::{parse, say};

const MAX_SHOWN: usize = 8;
const ANYWHERE: &[Source] = &[Source::Host, Source::Apt, Source::Conda];
/// What a sandbox may have the host build from: never the host's own files.
const PUBLIC: &[Source] = &[Source::Apt, Source::Conda];

enum Subject<'a> {
    Named(Requirement),
    /// With a version for a folder that does not state its own.
    Folder(&'a str, Option<&'a str>),
}

impl<'a> Subject<'a> {
    fn folder(word: &'a str) -> Self {
        match word.rsplit_once('=').filter(|_| !Path::new(word).exists()) {
            Some((path, version)) => Self::Folder(path, Some(version)),
            None => Self::Folder(word, None),
        }
    }
}

pub fn build(repository: &Repository, from: Option<Source>, words: &[String]) -> Result<()> {
    let is_path = |word: &str| word.contains('/') || word == "." || word == "..";
    let mut subjects = Vec::new();
    for word in words {
        subjects.push(match from {
            Some(Source::Dir) => Subject::folder(word),
            None if is_path(word) => Subject::folder(word),
            _ => Subject::Named(parse(word)?),
        });
    }
    for subject in &subjects {
        let sources = match (subject, &from) {
            (Subject::Folder(..), _) => &[Source::Dir],
            (_, Some(source)) => std::slice::from_ref(source),
            (_, None) => ANYWHERE,
        };
        let built = make(repository, subject, sources);
        if built.is_err() && sources == ANYWHERE && remotes::all().is_ok_and(|all| !all.is_empty()) {
            say("\"aio-pkg pull\" takes packages from team repositories");
        }
        built?;
    }
    Ok(())
}

/// Builds whatever `requirements` lack, for a sandbox that is not trusted with more than a name. `explain` is
/// given the errors that may quote the machine's sources.
pub fn fetch(
    repository: &Repository,
    requirements: &[Requirement],
    explain: impl Fn(Error, &Requirement) -> Error,
) -> Result<()> {
    let wants: Vec<_> = requirements.iter().cloned().map(Want::asked).collect();
    let mut built = Vec::new();
    loop {
        let mut sources = Sources::open()?;
        let offers: Vec<_> = sources.local.native().into_iter().map(|listed| &listed.package).collect();
        let Err(failure) = resolve(&wants, &offers) else { return Ok(()) };
        let Some(lacking) = failure.lacking.clone().filter(|lacking| !built.contains(lacking)) else {
            fail!("{failure}");
        };
        sources.ask_teams().map_err(|error| explain(error, &lacking))?;
        // A stranger's package of the same name would win over the user's own in every later sandbox.
        if let Some(own) = sources.available().iter().find(|one| {
            one.listed.package.name == lacking.name && (!one.listed.fetched || one.team.is_some())
        }) {
            let (place, verb) =
                own.team.map_or(("local".into(), "build"), |team| (team.name.to_string(), "pull"));
            return Err(Error::new(format!(
                "{failure}, and the {place} repository's name is never fetched from elsewhere"
            ))
            .with_remedy(format!("run \"aio-pkg {verb} {}\" on the host", lacking.for_shell())));
        }
        make(repository, &Subject::Named(lacking.clone()), PUBLIC)
            .map_err(|error| explain(error, &lacking))?;
        built.push(lacking);
    }
}

fn make(repository: &Repository, subject: &Subject<'_>, sources: &[Source]) -> Result<()> {
    let (name, version) = match subject {
        Subject::Named(wanted) => (&*wanted.name, wanted.series().map(Version::as_str)),
        Subject::Folder(path, version) => (*path, *version),
    };
    let cannot = || format!("cannot build {name}");
    let stage = repository.stage()?;
    let (tree, scratch, cache) = (stage.folder("tree")?, stage.folder("scratch")?, repository.cache());
    fs::create_dir_all(&cache).context(|| format!("cannot make {}", escaped(&cache)))?;
    let say = &|line: &str| say(line);
    let request = Request { name, version, sources, tree: &tree, scratch: &scratch, cache: &cache, say };
    let package = describe(assemble(&request)?).context(cannot)?;
    if let Subject::Named(wanted) = subject
        && !wanted.allows(&package.version)
    {
        fail!("cannot build {wanted}: {} has version {}", package.source, package.version);
    }
    if !package.programs.contains_key(&*package.name) {
        let names: Vec<_> = package.programs.keys().take(MAX_SHOWN).map(String::as_str).collect();
        let more = if package.programs.len() > MAX_SHOWN { " and more" } else { "" };
        let programs = if names.is_empty() { "none".into() } else { names.join(", ") + more };
        say(&format!("{} is \"{}\", and its programs are: {programs}", package.name, package.summary));
    }
    write_manifest(package, &tree).context(cannot)?;
    let prepared = stage.prepare(None, |out| {
        let mut out = compress(Compression::Zstd, out).context(|| "cannot compress it")?;
        pack_files(&tree, Some(Manifest::FILE), &mut out)?;
        out.finish().context(|| "cannot write its archive")
    });
    repository.add(vec![prepared.context(cannot)?.fetched(sources == PUBLIC)])?.iter().try_for_each(
        |listed| {
            let (package, path) = (&listed.package, repository.shared.join(listed.archive_path()));
            let size = byte_size(listed.size);
            print_line(format_args!(
                "built {} from {} ({size}): {}",
                package.title(),
                package.source,
                escaped(&path)
            ))
        },
    )
}

fn describe(assembled: Assembled) -> Result<Package> {
    Ok(Package {
        format: Format,
        name: parse(&assembled.name)?,
        version: parse(&assembled.version)?,
        architecture: parse(ARCHITECTURE)?,
        summary: assembled.summary,
        source: parse(&assembled.source.to_string())?,
        license: assembled.license,
        programs: assembled.programs,
        libraries: assembled.libraries,
        dependencies: assembled.dependencies.iter().map(|text| parse(text)).collect::<Result<_>>()?,
    })
}

fn write_manifest(package: Package, tree: &Path) -> Result<()> {
    let bytes = stored::to_bytes(&Manifest::new(package, survey(tree)?)?);
    if bytes.len() as u64 > stored::MAX_BYTES {
        return Err(Error::new(format!(
            "its manifest exceeds the limit of {}",
            byte_size(stored::MAX_BYTES)
        )));
    }
    File::create_new(tree.join(Manifest::FILE))
        .and_then(|mut file| file.write_all(&bytes))
        .context(|| "cannot write its manifest")
}
