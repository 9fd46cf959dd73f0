//! The gateway beside direct loopback, and what `--allow` adds to a launch. All traffic stays on loopback.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustix::net::{Shutdown, listen, shutdown};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::bench::Bench;
use crate::figure::Figure;
use crate::fixtures;
use crate::job::Job;
use crate::race::{Contender, race};
use crate::tools::compile;

const BYTES: u64 = 1 << 30;
const CONNECTIONS: u64 = 1000;
const THROUGHPUT_TARGET: f64 = 0.7;
const ADDED_MS_TARGET: f64 = 0.5;
const LAUNCH_TARGET: f64 = 1.15;
const TRAFFIC_ROUNDS: usize = 15;
const LAUNCH_ROUNDS: usize = 300;

pub fn run(bench: &Bench) -> Result<()> {
    let client = bench.account.folder.join("traffic");
    compile(include_str!("../../c/traffic.c"), &client)?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listen(&listener, 4096)?;
    let port = listener.local_addr()?.port();
    let measured = thread::scope(|scope| {
        scope.spawn(|| serve(&listener));
        let measured = traffic(bench, &client, port);
        shutdown(&listener, Shutdown::Both).map_err(Into::into).and(measured)
    });
    setrlimit(Resource::Nofile, files)?;
    measured.and_then(|()| launch(bench))
}

/// Serves one connection at a time, by its first byte, until the listener is shut down.
fn serve(listener: &TcpListener) {
    let (mut block, mut crowd) = (vec![0; 128 << 10], Vec::new());
    let mut answer = |mut stream: TcpStream| -> io::Result<()> {
        stream.read_exact(&mut block[..1])?;
        let job = block[0];
        if job == b'd' {
            loop {
                stream.write_all(&block)?;
            }
        }
        while job == b'u' && stream.read(&mut block)? > 0 {}
        stream.write_all(b"!")?;
        crowd.extend((job == b'c').then_some(stream));
        if crowd.len() as u64 == CONNECTIONS {
            crowd.clear();
        }
        Ok(())
    };
    listener.incoming().map_while(Result::ok).for_each(|stream| drop(answer(stream)));
}

fn traffic(bench: &Bench, client: &Path, port: u16) -> Result<()> {
    let (home, port) = (bench.account.home(), port.to_string());
    // The medians in milliseconds, direct and through the gateway, by the client's own clock.
    let compare = |job: &str, count: u64| -> Result<[f64; 2]> {
        let contender = |way: &str, start: Job| {
            let job = start.args([job, &count.to_string(), &port, way]);
            Contender::timed_by(way, move || Ok(Duration::from_nanos(job.output()?.trim().parse()?)))
        };
        let flags = ["--workspace", "none", "--allow", &format!("localhost:{port}"), "--mount"];
        let sandboxed = bench.aio_run(&home).args(flags).args([client, Path::new("--"), client]);
        let contenders =
            [contender("direct", bench.account.job(client, &home)), contender("gateway", sandboxed)];
        let timings = race(&contenders, bench.rounds_or(TRAFFIC_ROUNDS))?;
        Ok([timings[0].samples.median(), timings[1].samples.median()])
    };
    for (name, job) in [("A download of 1 GiB", "download"), ("An upload", "upload")] {
        let [direct, gateway] = compare(job, BYTES)?.map(|ms| BYTES as f64 / ms / 1e6);
        bench.record(
            Figure::new(name, gateway, "GB/s").beside("loopback", direct).at_least(THROUGHPUT_TARGET),
        );
    }
    let [direct, gateway] = compare("connections", CONNECTIONS)?;
    let added = (gateway - direct) / CONNECTIONS as f64;
    bench.record(Figure::new("Added to a lookup and a connection", added, "ms").at_most(ADDED_MS_TARGET));
    // The client fails unless each is answered.
    let [direct, gateway] = compare("crowd", CONNECTIONS)?;
    bench.record(Figure::new("1,000 connections at once", gateway, "ms").beside("loopback", direct));
    Ok(())
}

fn launch(bench: &Bench) -> Result<()> {
    let project = fixtures::small_project(bench, 0)?;
    let contender = |flags: &str| {
        let job = bench.aio_run(&project).args(flags.split_whitespace()).args(["--", "true"]);
        Contender::new(format!("A launch with `{flags}`"), job)
    };
    let contenders = ["", "--allow example.test", "--allow @github"].map(contender);
    let timings = race(&contenders, bench.rounds_or(LAUNCH_ROUNDS))?;
    bench.compare("no network", &timings, &[Some(LAUNCH_TARGET); 2]);
    Ok(())
}
