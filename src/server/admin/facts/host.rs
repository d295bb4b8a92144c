//! Facts about the process, its machine and its folders.

use std::path::{Path, PathBuf};
use std::{env, fs};

use rustix::process::{Resource, getrlimit};

use super::Inspector;
use crate::server::admin::full_version;

pub struct DataFolder {
    pub path: PathBuf,
    pub bytes: u64,
}

pub struct DiskSpace {
    /// The setting that names the folder.
    pub setting: &'static str,
    pub bytes: u64,
    pub free_bytes: u64,
}

impl Inspector {
    pub fn disks(&self) -> impl Iterator<Item = DiskSpace> {
        let config = &self.shared.config;
        let log = Some(("dataLogDir", &config.data_log_dir)).filter(|(_, log)| **log != config.data_dir);
        [("dataDir", &config.data_dir)].into_iter().chain(log).filter_map(|(setting, folder)| {
            let disk = rustix::fs::statvfs(folder).ok()?;
            Some(DiskSpace {
                setting,
                bytes: disk.f_blocks * disk.f_frsize,
                free_bytes: disk.f_bavail * disk.f_frsize,
            })
        })
    }

    /// The folder of the snapshots, and that of the log. They may be the same.
    pub fn data_folders(&self) -> [DataFolder; 2] {
        let config = &self.shared.config;
        [&config.data_dir, &config.data_log_dir].map(|parent| {
            let path = parent.join("rookery");
            DataFolder { bytes: bytes_in(&path), path }
        })
    }
}

fn bytes_in(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.metadata().ok());
    files.filter(fs::Metadata::is_file).map(|file| file.len()).sum()
}

/// How many are open, and how many may be.
pub fn descriptors() -> (Option<u64>, Option<u64>) {
    // Linux gives the count as the folder's size, which spares listing thousands of sockets.
    let told = fs::metadata("/proc/self/fd").ok().map(|folder| folder.len()).filter(|&count| count > 0);
    let open = told.or_else(|| Some(fs::read_dir("/dev/fd").ok()?.count() as u64));
    (open, getrlimit(Resource::Nofile).current)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// ZooKeeper's keys, without those that describe a JVM.
pub fn environment() -> Vec<(&'static str, String)> {
    let system = rustix::system::uname();
    let variable = |name| env::var(name).unwrap_or_else(|_| "<NA>".into());
    vec![
        ("zookeeper.version", full_version()),
        ("host.name", host_name()),
        ("os.name", system.sysname().to_string_lossy().into_owned()),
        ("os.arch", system.machine().to_string_lossy().into_owned()),
        ("os.version", system.release().to_string_lossy().into_owned()),
        ("user.name", variable("USER")),
        ("user.home", variable("HOME")),
        ("user.dir", env::current_dir().unwrap_or_default().display().to_string()),
    ]
}

/// Seconds of CPU and resident bytes, where the system has Linux's `/proc`.
pub fn process_usage() -> Option<(f64, u64)> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // Counted as in proc(5), from after the program's name.
    let field =
        |number: usize| stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let resident_kib: u64 = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
    // Linux shows programs 100 ticks a second, whatever its own rate.
    Some(((field(14)? + field(15)?) as f64 / 100.0, resident_kib << 10))
}
