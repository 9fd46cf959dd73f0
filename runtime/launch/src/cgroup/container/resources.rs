//! The JSON of `linux.resources`.

use std::collections::BTreeMap;

use oci_spec::runtime::{
    LinuxBlockIo, LinuxCpu, LinuxDeviceCgroup, LinuxDeviceType, LinuxMemory, LinuxNetwork, LinuxRdma,
};
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resources {
    pub devices: Option<Vec<LinuxDeviceCgroup>>,
    pub memory: Option<LinuxMemory>,
    pub cpu: Option<LinuxCpu>,
    pub pids: Option<Pids>,
    #[serde(rename = "blockIO")]
    pub block_io: Option<LinuxBlockIo>,
    pub hugepage_limits: Option<Vec<HugepageLimit>>,
    pub network: Option<LinuxNetwork>,
    pub rdma: Option<BTreeMap<String, LinuxRdma>>,
    pub unified: Option<BTreeMap<String, String>>,
}

/// oci-spec's type reads a missing limit as 0, which allows no process.
#[derive(Clone, Debug, Deserialize)]
pub struct Pids {
    limit: Option<i64>,
}

/// oci-spec's type has a signed limit, where engines send 2^64 - 1 for none.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HugepageLimit {
    pub page_size: String,
    pub limit: u64,
}

impl Resources {
    /// Appends a rule that allows a block (`b`) or character device. A missing number stands for any.
    pub fn allow_device(&mut self, kind: char, major: Option<i64>, minor: Option<i64>, access: &str) {
        let mut rule = LinuxDeviceCgroup::default();
        rule.set_allow(true).set_major(major).set_minor(minor).set_access(Some(access.into()));
        rule.set_typ(Some(if kind == 'b' { LinuxDeviceType::B } else { LinuxDeviceType::C }));
        self.devices.get_or_insert_default().push(rule);
    }

    pub fn set_pids_limit(&mut self, limit: i64) {
        self.pids = Some(Pids { limit: Some(limit) });
    }

    pub(super) fn pids_limit(&self) -> Option<i64> {
        self.pids.as_ref()?.limit
    }

    pub(super) fn devices(&self) -> &[LinuxDeviceCgroup] {
        self.devices.as_deref().unwrap_or_default()
    }
}
