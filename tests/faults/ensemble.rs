//! The members' processes, configuration and disks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::network;
use crate::support::rookery;
use crate::trial::eventually;

/// Snapshots and purges come every few seconds, so that faults meet them.
const SETTINGS: &str = "tickTime=500\nreconfigEnabled=true\nstandaloneEnabled=false\nskipACL=yes\n\
                        maxClientCnxns=0\nadmin.enableServer=false\nsnapCount=1000\nsnapSizeLimitInKb=4096\n\
                        autopurge.snapRetainCount=3\n";

pub struct Ensemble {
    pub size: usize,
    pub has_linearizable_reads: bool,
    /// For configuration files and logs.
    folder: PathBuf,
    running: BTreeMap<usize, Child>,
}

pub fn client_address(member: usize) -> SocketAddr {
    (network::address(member), 2181).into()
}

pub fn server_line(member: usize) -> String {
    format!("server.{member}={}:2888:3888:participant;2181", network::address(member))
}

fn disk(member: usize) -> String {
    format!("/run/disk{member}")
}

impl Ensemble {
    pub fn start(size: usize, has_linearizable_reads: bool, folder: PathBuf) -> Result<Self> {
        let mut ensemble = Self { size, has_linearizable_reads, folder, running: BTreeMap::new() };
        let list: String = ensemble.members().map(|member| server_line(member) + "\n").collect();
        for member in ensemble.members() {
            let own = format!("dataDir={}\nlinearizableReads={has_linearizable_reads}\n", disk(member));
            fs::create_dir_all(ensemble.folder.join(member.to_string()))?;
            fs::write(ensemble.file(member, "zoo.cfg"), format!("{SETTINGS}{own}{list}"))?;
            ensemble.replace_disk(member)?;
        }
        ensemble.revive()?;
        Ok(ensemble)
    }

    pub fn members(&self) -> RangeInclusive<usize> {
        1..=self.size
    }

    pub fn connect_string(&self) -> String {
        self.members().map(|member| client_address(member).to_string()).collect::<Vec<_>>().join(",")
    }

    /// Starts every member that was stopped.
    pub fn revive(&mut self) -> Result<()> {
        for member in self.members() {
            if !self.running.contains_key(&member) {
                let log = File::options().create(true).append(true).open(self.file(member, "log"))?;
                let mut command = network::on_host(member);
                command.arg(rookery()).arg("server").arg(self.file(member, "zoo.cfg"));
                self.running.insert(member, command.stdout(log.try_clone()?).stderr(log).spawn()?);
            }
        }
        Ok(())
    }

    pub fn signal(&self, member: usize, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.running[&member]), signal)?)
    }

    pub fn stop(&mut self, member: usize, signal: Signal) -> Result<()> {
        self.signal(member, signal)?;
        let mut process = self.running.remove(&member).context("it is not running")?;
        let status = eventually("a member to stop", || process.try_wait()?.context("it still runs"))?;
        ensure!(signal == Signal::KILL || status.success(), "member {member} stopped with {status}");
        Ok(())
    }

    pub fn replace_disk(&self, member: usize) -> Result<()> {
        let disk = disk(member);
        if fs::exists(&disk)? {
            network::run(&format!("umount {disk}"))?;
        }
        fs::create_dir_all(&disk)?;
        network::run(&format!("mount -t tmpfs -o size=256m disk {disk}"))?;
        Ok(fs::write(format!("{disk}/myid"), member.to_string())?)
    }

    /// Takes all free space. Call it again for what a purge has freed.
    pub fn fill_disk(&self, member: usize) -> Result<()> {
        let mut ballast = File::options().create(true).append(true).open(disk(member) + "/ballast")?;
        loop {
            match ballast.write_all(&[0; 1 << 16]) {
                Err(error) if error.kind() == io::ErrorKind::StorageFull => return Ok(()),
                outcome => outcome?,
            }
        }
    }

    /// Says whether the member had stopped for want of space, which is its right.
    pub fn free_disk(&mut self, member: usize) -> Result<bool> {
        fs::remove_file(disk(member) + "/ballast")?;
        // A stop that has begun is over within five seconds.
        std::thread::sleep(Duration::from_secs(1));
        eventually("a member with a full disk to serve or stop", || {
            match self.running.get_mut(&member).context("it is not running")?.try_wait()? {
                Some(_) => Ok(self.running.remove(&member).is_some()),
                None => mode(member).map(|_| false),
            }
        })
    }

    pub fn leader(&self) -> Result<usize> {
        let leads = |&member: &usize| mode(member).is_ok_and(|mode| mode == "leader");
        eventually("a leader", || self.members().find(leads).context("there is none"))
    }

    pub fn wait_until_all_serve(&mut self) -> Result<()> {
        for (&member, process) in &mut self.running {
            let serves =
                || process.try_wait()?.map_or_else(|| mode(member).map(|_| None), |end| Ok(Some(end)));
            if let Some(status) = eventually(&format!("member {member} to serve"), serves)? {
                bail!("member {member} ended unasked, with {status}");
            }
        }
        Ok(())
    }

    /// Stops the members, and reads their logs for what none may ever say.
    pub fn finish(mut self) -> Result<()> {
        for member in self.members() {
            self.stop(member, Signal::TERM)?;
            let log = fs::read_to_string(self.file(member, "log"))?;
            if let Some(line) =
                log.lines().find(|line| line.contains("panicked") || line.contains("another tree"))
            {
                bail!("member {member} logged: {line}");
            }
        }
        Ok(())
    }

    fn file(&self, member: usize, name: &str) -> PathBuf {
        self.folder.join(member.to_string()).join(name)
    }
}

fn mode(member: usize) -> Result<String> {
    const TIMEOUT: Duration = Duration::from_secs(1);
    let (mut socket, mut text) =
        (TcpStream::connect_timeout(&client_address(member), TIMEOUT)?, String::new());
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.write_all(b"srvr")?;
    socket.read_to_string(&mut text)?;
    Ok(text.lines().find_map(|line| line.strip_prefix("Mode: ")).context("it does not serve")?.to_owned())
}
