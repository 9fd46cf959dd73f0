//! Installing python3, beside tar and dpkg with the same files.

use std::env;
use std::path::Path;

use anyhow::{Context, Result};

use crate::bench::Bench;
use crate::race::{Contender, race};
use crate::tools::system_program;
use crate::{report, scratch};

const ROUNDS: usize = 30;
const ARCHIVE_TARGET: f64 = 1.0;
const LINK_TARGET: f64 = 0.1;
/// How apt reaches its sources on this machine.
const PASSED_ON: [&str; 4] = ["http_proxy", "https_proxy", "no_proxy", "SSL_CERT_FILE"];

/// Makes a .deb, compressed alike, of the files in the archive `$1`.
const SAME_AS_DEB: &str = "cp \"$1\" python3.tar.zst; mkdir -p deb/DEBIAN deb/python3; tar -C deb/python3 -xf python3.tar.zst
    printf 'Package: python\\nVersion: 1\\nArchitecture: all\\nMaintainer: bench\\nDescription: python\\n' > deb/DEBIAN/control
    dpkg-deb --root-owner-group -Zzstd -z6 -b deb python3.deb >&2
    echo \"The package has $(find deb/python3 -type f | wc -l) files and $(du -sm deb/python3 | cut -f1) MiB.\"; rm -r deb; sync -f .";

pub fn run(bench: &Bench) -> Result<()> {
    if system_program("apt-get").is_err() {
        return report::paragraph("Packages are left out: python3 comes from apt.");
    }
    let folder = bench.account.folder.join("packages");
    scratch::remove_tree(&folder).and_then(|()| scratch::create_folder(&folder))?;
    let aio_pkg = bench.account.job(&bench.tools.aio_pkg, &folder);
    let passed = PASSED_ON.into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
    let builder = passed.fold(aio_pkg.clone(), |job, (name, value)| job.env(name, value));
    builder.args(["build", "--from", "apt", "python3"]).run()?;
    let info = aio_pkg.clone().args(["info", "python3"]).output()?;
    let archive =
        info.lines().find_map(|line| line.strip_prefix("archive:")).context("aio-pkg names no archive")?;
    report::paragraph(bench.shell(&folder, SAME_AS_DEB)?.args([archive.trim()]).output()?.trim())?;

    inside(bench, &folder)?;
    let clear = bench.shell(&folder, "rm -rf root; mkdir root; sync -f .")?;
    clear.run()?;
    let tar = bench.account.job(system_program("tar")?, &folder).args([
        "--zstd",
        "-xf",
        "python3.tar.zst",
        "-C",
        "root",
    ]);
    let contenders = [
        Contender::new("`tar --zstd -xf`", tar),
        Contender::new(
            "`aio-pkg install --root DIR FILE`",
            aio_pkg.args(["install", "--root", "root", "python3.tar.zst"]),
        ),
    ];
    let timings = race(&contenders.map(|one| one.undone_by(clear.clone())), bench.rounds_or(ROUNDS))?;
    bench.compare("`tar`", &timings, &[Some(ARCHIVE_TARGET)]);
    scratch::remove_tree(&folder)
}

/// Each includes a launch, and writes to the root's upper layer.
fn inside(bench: &Bench, folder: &Path) -> Result<()> {
    let sandbox = |name: &str, flags: &str, command: &str| {
        let job = bench
            .aio_run(folder)
            .args("--workspace none -v .:/files".split(' '))
            .args(flags.split_whitespace());
        Contender::new(name, job.args(["--"]).args(command.split(' ')))
    };
    let dpkg = "dpkg --force-bad-path --log /dev/null --root /usr/local/aio-pkgs -i /files/python3.deb";
    let contenders = [
        sandbox(
            "`tar --zstd -xf`",
            "",
            "tar --zstd --no-same-owner -xf /files/python3.tar.zst -C /usr/local/aio-pkgs",
        ),
        sandbox("`dpkg -i`", "--user 0", dpkg),
        sandbox("`aio-pkg install --copy`", "", "aio-pkg install --copy python3"),
        sandbox("`aio-pkg install`", "", "aio-pkg install python3"),
        sandbox("`aio-run --with`", "--with python3", "true"),
        sandbox("The launch alone", "", "true"),
    ];
    let timings = race(&contenders, bench.rounds_or(ROUNDS))?;
    bench.compare("`tar`", &timings, &[None, Some(ARCHIVE_TARGET), Some(LINK_TARGET), None, None]);
    Ok(())
}
