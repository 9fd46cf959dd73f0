//! Start time on each back end and through the catalogue, beside a plain run of the same image.

use std::cell::RefCell;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::unistd::Uid;
use serde_json::json;

use super::mcp::Client;
use super::runtime::host;
use crate::bench::Bench;
use crate::job::Job;
use crate::race::{Contender, race};
use crate::tools::{SYSTEM_PATH, system_program};
use crate::{fixtures, report, scratch};

const ROUNDS: usize = 100;
const CATALOGUE_TARGET: f64 = 1.5;
const WASM_TARGET: f64 = 2.0;
const NAME: &str = "hello";
const HELLO: &[&str] = &["/bin/echo", "hello"];
const MODULE: &[&str] = &["/hello.wasm"];
const HELLO_SOURCE: &str = "#include <stdio.h>\nint main(void) { puts(\"hello\"); }\n";
/// The tests' private machine.
const NODE: &str = include_str!("../../../tests/tests/engines/node.sh");
const SERVE_DOCKER: &str = r#"
install "$ENGINES/usr/sbin/runc" /usr/bin
dockerd --log-level warn --bridge none --iptables=false --ip-masq=false --host "$DOCKER_HOST" &> "$SCRATCH/log" &
until docker version &> /dev/null; do kill -0 $! || { cat "$SCRATCH/log" >&2; exit 1; }; sleep 0.1; done
echo
cat"#;

pub fn run(bench: &Bench) -> Result<()> {
    let folder = bench.account.folder.join("backends");
    scratch::remove_tree(&folder)?;
    let measured = furnish(bench, &folder).and_then(|has_module| match &bench.tools.engines {
        Some(engines) if Uid::effective().is_root() => host::isolated(|group| {
            let node = node(engines, &folder, group)?;
            let mut running = node.start()?;
            running.await_output()?;
            measure(bench, &folder, has_module, Ok(())).and(running.finish())
        }),
        Some(_) => measure(bench, &folder, has_module, Err("only root can start a private engine")),
        None => measure(bench, &folder, has_module, Err("no folder given with --runtimes has an engine")),
    });
    measured.and(scratch::remove_tree(&folder))
}

/// Stores the image, and approves a definition of it. Returns whether the image has the module.
fn furnish(bench: &Bench, folder: &Path) -> Result<bool> {
    let (tools, image) = (bench.tools, folder.join("image"));
    scratch::create_folder(folder)?;
    let job = |program: &Path| in_world(bench, program, folder, folder);
    job(&system_program("cp")?).args(["-a"]).args([&fixtures::image(bench)?, &image]).run()?;
    fs::write(folder.join("hello.c"), HELLO_SOURCE)?;
    let compile =
        |clang: &Path| job(clang).args(["--target=wasm32-wasi", "-O2", "-o", "image/hello.wasm", "hello.c"]);
    let has_module = system_program("clang").and_then(|clang| compile(&clang).run()).is_ok();
    job(&tools.aio_image).args(["import", "./image", NAME]).run()?;
    let catalog = job(&tools.aio_mcp).args(["catalog"]);
    (catalog.clone().args(["submit", "--name", NAME, "--version", "1.0.0", "--description", "Greets"]))
        .args(["--image", NAME, "--entrypoint", HELLO[0]])
        .run()?;
    catalog.args(["approve", &format!("{NAME}@1.0.0")]).run()?;
    Ok(has_module)
}

fn in_world(bench: &Bench, program: &Path, folder: &Path, directory: &Path) -> Job {
    bench
        .account
        .job(program, directory)
        .env("AIO_HOME", folder.join("aio"))
        .env("DOCKER_HOST", socket(folder))
}

fn socket(folder: &Path) -> String {
    format!("unix://{}/docker.sock", folder.display())
}

/// It prints once its engine answers, and ends with its input.
fn node(engines: &Path, folder: &Path, group: &str) -> Result<Job> {
    let script = folder.join("node.sh");
    fs::write(&script, NODE)?;
    scratch::create_folder(&folder.join("shipped"))?;
    Ok(Job::new(system_program("unshare")?)
        .args(["--mount", "--net", "--ipc", "--uts", "--pid", "--kill-child", "--mount-proc", "bash"])
        .args([script])
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .env("ID", group.trim_start_matches('/'))
        .env("SCRATCH", folder)
        .env("ENGINES", engines)
        .env("SHIPPED", folder.join("shipped"))
        .env("IMAGE", folder.join("image"))
        .env("DOCKER_HOST", socket(folder))
        .env("THEN", SERVE_DOCKER))
}

fn measure(bench: &Bench, folder: &Path, has_module: bool, engine: Result<(), &str>) -> Result<()> {
    let (tools, project) = (bench.tools, fixtures::small_project(bench, 0)?);
    let job = |program: &Path| in_world(bench, program, folder, &project);
    let aio_run = |flags: &[&str], command: &[&str]| {
        job(&tools.aio_run).args(["--image", NAME]).args(flags).args(["--"]).args(command)
    };
    let oci = |name: &str, program: Option<&Path>| {
        let backend = format!("oci:{}", program.map_or(name.into(), Path::to_string_lossy));
        Ok(aio_run(&["--backend", &backend], HELLO))
    };
    let wasm = has_module.then(|| aio_run(&["--backend", "wasm"], MODULE));
    let docker = engine.map(|()| {
        let client = tools.engines.iter().map(|engines| format!("{}/usr/bin:", engines.display()));
        aio_run(&["--backend", "docker"], HELLO).env("PATH", String::from_iter(client) + SYSTEM_PATH)
    });
    let others = [
        (
            "`--backend wasm`, compiled earlier",
            wasm.ok_or("it needs clang, lld and wasi-libc"),
            Some(WASM_TARGET),
        ),
        ("`--backend oci:crun`", oci("crun", tools.crun_for_all.as_deref()), None),
        ("`--backend oci:runsc`", oci("runsc", tools.runsc.as_deref()), None),
        ("`--backend lxc`", Ok(aio_run(&["--backend", "lxc"], HELLO)), None),
        ("`--backend docker`", docker, None),
    ];

    let serve = job(&tools.aio_mcp).args(["serve", "--catalog", NAME]);
    let client = RefCell::new(Client::connect(&serve)?);
    let tool = || {
        let (elapsed, result) =
            client.borrow_mut().call(&format!("run_sandbox_{NAME}"), &json!({"command": HELLO[1]}))?;
        ensure!(result["structuredContent"]["exit_code"] == 0, "the tool answered {result}");
        Ok(elapsed)
    };
    let by_hand = job(&tools.aio_mcp).args(["catalog", "run", NAME, "--", HELLO[1]]);
    let mut contenders = vec![
        Contender::new("`aio-run --image NAME`", greeting(aio_run(&[], HELLO))?),
        Contender::new("`aio-mcp catalog run`", greeting(by_hand)?),
        Contender::timed_by("`run_sandbox_NAME`, through a running server", tool),
    ];
    let mut targets = vec![Some(CATALOGUE_TARGET); 2];
    let mut skipped = Vec::new();
    for (name, job, target) in others {
        match job.map_err(|reason| anyhow::anyhow!("{reason}")).and_then(greeting) {
            Ok(job) => {
                contenders.push(Contender::new(name, job));
                targets.push(target);
            }
            Err(error) => {
                let reason = error.to_string();
                skipped.push(format!("{name} is left out: {}", reason.lines().last().context("no reason")?));
            }
        }
    }
    let timings = race(&contenders, bench.rounds_or(ROUNDS))?;
    bench.compare("`namespace`", &timings, &targets);
    skipped.iter().try_for_each(|text| report::paragraph(text))
}

/// Tries `job`, which also fills its caches.
fn greeting(job: Job) -> Result<Job> {
    let output = job.output()?;
    ensure!(output == "hello\n", "{job} printed {output:?}");
    Ok(job)
}
