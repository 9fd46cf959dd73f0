//! `update`: changing the limits of a running container.

use std::io::Read;
use std::path::{Path, PathBuf};

use aio_launch::cgroup::Resources;
use aio_profiles::Size;
use aio_sys::{Context, Result, fail};
use oci_spec::runtime::{LinuxBlockIo, LinuxCpu, LinuxMemory};

use crate::config::{Document, MAX_BYTES};
use crate::container::{Container, Id, Status};
use crate::host::Host;
use crate::lifecycle::not_running;
use crate::log;
use crate::rdt::IntelRdt;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// A JSON file in the form of linux.resources, or - for standard input. It replaces the flags for cgroups
    #[arg(short, long, value_name = "FILE")]
    resources: Option<PathBuf>,
    /// The weight for block I/O, from 10 to 1000
    #[arg(long, value_name = "WEIGHT")]
    blkio_weight: Option<u16>,
    /// The period that the quota applies to
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_period: Option<u64>,
    /// CPU time in each period, or -1 for no limit
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_quota: Option<i64>,
    /// How much unused quota may be saved up
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_burst: Option<u64>,
    /// The weight for CPU time, from 2 to 262144
    #[arg(long, value_name = "SHARES")]
    cpu_share: Option<u64>,
    /// The period for real-time processes
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_rt_period: Option<u64>,
    /// CPU time for real-time processes in each period
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_rt_runtime: Option<i64>,
    /// 1 to run only when nothing else would, or 0
    #[arg(long, value_name = "0|1")]
    cpu_idle: Option<i64>,
    /// The CPUs to run on, such as 0-3,7
    #[arg(long, value_name = "LIST")]
    cpuset_cpus: Option<String>,
    /// The memory nodes to use
    #[arg(long, value_name = "LIST")]
    cpuset_mems: Option<String>,
    /// The memory limit, such as 512M, or -1 for none
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<i64>,
    /// Memory that is reclaimed last
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_reservation: Option<i64>,
    /// The limit on memory and swap together, or -1 for none
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_swap: Option<i64>,
    #[arg(long, hide = true, value_parser = parse_size)]
    kernel_memory: Option<i64>,
    #[arg(long, hide = true, value_parser = parse_size)]
    kernel_memory_tcp: Option<i64>,
    /// The most processes and threads, or -1 for no limit
    #[arg(long, value_name = "N")]
    pids_limit: Option<i64>,
    /// The Intel RDT schema for the L3 cache
    #[arg(long, value_name = "SCHEMA")]
    l3_cache_schema: Option<String>,
    /// The Intel RDT schema for memory bandwidth
    #[arg(long, value_name = "SCHEMA")]
    mem_bw_schema: Option<String>,
    id: Id,
}

pub fn run(host: &Host, args: &Args) -> Result<()> {
    let container = Container::load(host, &args.id)?;
    let resources = match &args.resources {
        Some(path) => read(path)?.parse()?,
        None => args.as_resources(),
    };
    if let (status @ (Status::Creating | Status::Stopped), _) = container.status()? {
        return Err(not_running(&args.id, status));
    }
    if args.l3_cache_schema.is_some() || args.mem_bw_schema.is_some() {
        let Some(class) = &container.record.rdt else {
            fail!(
                "cannot change the schemata of container {}: it was created without linux.intelRdt",
                args.id
            );
        };
        class.update(&IntelRdt {
            l3_cache_schema: args.l3_cache_schema.clone(),
            mem_bw_schema: args.mem_bw_schema.clone(),
            ..IntelRdt::default()
        })?;
    }
    container.record.groups.update(&resources, &log::warn)
}

fn read(path: &Path) -> Result<Document> {
    if path != Path::new("-") {
        return Document::read(path);
    }
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_BYTES + 1).read_to_end(&mut bytes).context(|| "cannot read standard input")?;
    Document::new(Path::new("standard input"), bytes)
}

impl Args {
    fn as_resources(&self) -> Resources {
        let mut memory = LinuxMemory::default();
        memory.set_limit(self.memory).set_swap(self.memory_swap).set_reservation(self.memory_reservation);
        #[allow(deprecated, reason = "a script may still pass the flag")]
        memory.set_kernel(self.kernel_memory).set_kernel_tcp(self.kernel_memory_tcp);

        let mut cpu = LinuxCpu::default();
        cpu.set_period(self.cpu_period).set_quota(self.cpu_quota).set_burst(self.cpu_burst);
        cpu.set_shares(self.cpu_share).set_idle(self.cpu_idle);
        cpu.set_realtime_period(self.cpu_rt_period).set_realtime_runtime(self.cpu_rt_runtime);
        cpu.set_cpus(self.cpuset_cpus.clone()).set_mems(self.cpuset_mems.clone());

        let mut io = LinuxBlockIo::default();
        io.set_weight(self.blkio_weight);

        let mut resources =
            Resources { memory: Some(memory), cpu: Some(cpu), block_io: Some(io), ..Resources::default() };
        self.pids_limit.into_iter().for_each(|limit| resources.set_pids_limit(limit));
        resources
    }
}

/// A plain number is taken as it is: 0 leaves a limit alone, and -1 lifts it.
fn parse_size(text: &str) -> Result<i64, String> {
    text.parse().or_else(|_| text.replace(' ', "").parse().map(|Size(bytes)| bytes as i64))
}
