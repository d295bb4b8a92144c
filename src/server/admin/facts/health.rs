//! Whether the server should get clients, whether it should be restarted, and what it is short of.

use std::time::{Duration, Instant};

use super::{Inspector, descriptors};
use crate::server::listener::reserved_descriptors;
use crate::server::shared::{Mode, Service};

/// A stage counts as hung after this many times the stall that is logged.
const STALLS_PER_HANG: u32 = 30;
const DISK_BYTES_MIN: u64 = 1 << 30;

impl Inspector {
    /// Fails only if a restart may help, which it does not while the server recovers or lacks a quorum.
    pub fn liveness(&self) -> Result<&'static str, String> {
        self.check_stages(self.shared.config.admin.stall_warning * STALLS_PER_HANG).map(|()| "alive")
    }

    /// Gives the mode if a client could connect and write now.
    pub fn readiness(&self) -> Result<&'static str, String> {
        self.check_stages(self.shared.config.admin.stall_warning)?;
        match self.shared.service() {
            Service::None => Err("not serving: it is starting, catching up or without a quorum".into()),
            Service::Electing => Err("electing a leader".into()),
            Service::Serving(Mode::ReadOnly) => Err("read-only: it is without a quorum".into()),
            Service::Serving(mode) => Ok(mode.name()),
        }
    }

    fn check_stages(&self, limit: Duration) -> Result<(), String> {
        let turns =
            self.shared.metrics.stages.iter().map(|(name, meter)| (meter.busy_for(Instant::now()), name));
        match turns.max().filter(|(busy, _)| *busy > limit) {
            Some((busy, name)) => {
                Err(format!("the {name} stage has been stalled for {} ms", busy.as_millis()))
            }
            None => Ok(()),
        }
    }

    /// What is about to run out, each with its warning.
    pub fn shortages(&self) -> Vec<(&'static str, String)> {
        let data_bytes = self.shared.tree.try_read().map_or(0, |tree| tree.path_and_data_bytes());
        let mut all = Vec::new();
        for disk in self.disks().filter(|it| it.free_bytes < free_bytes_wanted(it.bytes, data_bytes)) {
            let (setting, mib) = (disk.setting, disk.free_bytes >> 20);
            all.push((
                setting,
                format!("only {mib} MiB are free under {setting}; a full disk stops the server"),
            ));
        }
        if let (Some(open), Some(max)) = descriptors()
            && open > (max - reserved_descriptors(max)) / 5 * 4
        {
            all.push((
                "descriptors",
                format!("{open} of {max} file descriptors are in use; raise the limit on open files"),
            ));
        }
        all
    }
}

/// The next snapshot has to fit too.
fn free_bytes_wanted(disk_bytes: u64, data_bytes: u64) -> u64 {
    DISK_BYTES_MIN.min(disk_bytes / 4).max(2 * data_bytes)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_space_wanted_follows_the_disk_and_the_data() {
        let wanted_mib = |disk: u64, data: u64| super::free_bytes_wanted(disk << 20, data << 20) >> 20;
        assert_eq!(
            [wanted_mib(100_000, 1), wanted_mib(400, 1), wanted_mib(100_000, 3000)],
            [1024, 100, 6000]
        );
    }
}
