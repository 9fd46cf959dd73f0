//! The writes for `linux.resources.blockIO`.

use aio_sys::Result;
use oci_spec::runtime::LinuxBlockIo;

use super::{IfAbsent, Plan, nonzero};
use crate::cgroup::layout::Version;

impl Plan<'_> {
    pub(super) fn block_io(&mut self, io: &LinuxBlockIo) -> Result<()> {
        if let Some(weight) = nonzero(io.weight()) {
            self.weight("blockIO.weight", "", weight);
        }
        if let Some(weight) = nonzero(io.leaf_weight()) {
            self.set_v1_only("blockIO.leafWeight", "blkio.leaf_weight", weight)?;
        }
        for entry in io.weight_device().iter().flatten() {
            const FIELD: &str = "blockIO.weightDevice";
            let device = format!("{}:{} ", entry.major(), entry.minor());
            if entry.weight().is_none() && entry.leaf_weight().is_none() {
                refuse!(FIELD, ": {device}has neither weight nor leafWeight");
            }
            if let Some(weight) = nonzero(entry.weight()) {
                self.weight(FIELD, &device, weight);
            }
            if let Some(weight) = nonzero(entry.leaf_weight()) {
                self.set_v1_only(FIELD, "blkio.leaf_weight_device", format!("{device}{weight}"))?;
            }
        }
        for (field, v1_name, v2_key, entries) in [
            ("blockIO.throttleReadBpsDevice", "read_bps", "rbps", io.throttle_read_bps_device()),
            ("blockIO.throttleWriteBpsDevice", "write_bps", "wbps", io.throttle_write_bps_device()),
            ("blockIO.throttleReadIOPSDevice", "read_iops", "riops", io.throttle_read_iops_device()),
            ("blockIO.throttleWriteIOPSDevice", "write_iops", "wiops", io.throttle_write_iops_device()),
        ] {
            for entry in entries.iter().flatten() {
                let device = format!("{}:{}", entry.major(), entry.minor());
                match (self.version, entry.rate()) {
                    (Version::V1, rate) => {
                        self.set(
                            field,
                            &format!("blkio.throttle.{v1_name}_device"),
                            format!("{device} {rate}"),
                        );
                    }
                    (Version::V2, 0) => self.set(field, "io.max", format!("{device} {v2_key}=max")),
                    (Version::V2, rate) => self.set(field, "io.max", format!("{device} {v2_key}={rate}")),
                }
            }
        }
        Ok(())
    }

    /// `device` is empty, or ends in a space. The file depends on the kernel's I/O schedulers.
    fn weight(&mut self, field: &'static str, device: &str, weight: u16) {
        let value = format!("{device}{weight}");
        let (file, fallback) = match (self.version, device) {
            (Version::V1, "") => ("blkio.weight", IfAbsent::Use("blkio.bfq.weight", value.clone())),
            (Version::V1, _) => {
                ("blkio.weight_device", IfAbsent::Use("blkio.bfq.weight_device", value.clone()))
            }
            (Version::V2, _) => {
                // From 10 to 1,000 onto 1 to 10,000.
                let scaled = 1 + u64::from(weight.saturating_sub(10)) * 9999 / 990;
                ("io.bfq.weight", IfAbsent::Use("io.weight", format!("{device}{scaled}")))
            }
        };
        self.push(field, file, value, fallback);
    }
}
