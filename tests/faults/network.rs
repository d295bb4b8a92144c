//! A network of the run's own: a namespace for each member, joined by a bridge where the clients are.

use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::{env, process};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};

/// The clients' place among the hosts. Members count from 1.
pub const CLIENTS: usize = 0;

/// Runs this program again as the first process of new namespaces.
///
/// When that process ends, however it ends, the kernel removes every member, interface and mount.
pub fn enter_namespaces() -> Result<()> {
    const MARK: &str = "--inside-namespaces";
    if !(process::id() == 1 && env::args().any(|argument| argument == MARK)) {
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--net", "--mount-proc", "--pid", "--fork", "--kill-child"]);
        return Err(unshare.arg(env::current_exe()?).arg(MARK).exec()).context("cannot run unshare");
    }
    // A first process gets only the signals that it handles.
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, 130, Arc::new(true.into()))?;
    }
    run("mount -t tmpfs run /run")?;
    run("ip link add hub type bridge")?;
    run(&format!("ip address add {}/24 dev hub", address(CLIENTS)))?;
    run("ip link set hub up")
}

pub fn address(host: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, 100 + host as u8)
}

pub fn add_host(member: usize) -> Result<()> {
    let lines = [
        format!("ip netns add host{member}"),
        format!("ip link add port{member} type veth peer name eth0 netns host{member}"),
        format!("ip link set port{member} master hub up"),
        format!("tc qdisc add dev port{member} clsact"),
        format!("ip -netns host{member} address add {}/24 dev eth0", address(member)),
        format!("ip -netns host{member} link set eth0 up"),
        format!("ip -netns host{member} link set lo up"),
    ];
    lines.iter().try_for_each(|line| run(line))
}

/// A command that becomes a process on a member's host.
pub fn on_host(member: usize) -> Command {
    let mut command = Command::new("ip");
    command.args(["netns", "exec", &format!("host{member}")]);
    command
}

/// The bridge drops this share of the packets that one host sends to a member, and tells neither.
pub fn drop_packets(from: usize, to: usize, share: f64) -> Result<()> {
    let (source, threshold) = (address(from).to_bits(), (share * f64::from(u32::MAX)) as u32);
    // Classic BPF, since many kernels are built without netem.
    let program = [
        "32 0 0 26".into(),            // Load the source address,
        format!("21 0 3 {source}"),    // and pass on any other.
        "32 0 0 4294963256".into(),    // Load a random number,
        format!("37 1 0 {threshold}"), // and pass if it is greater.
        "6 0 0 2".into(),              // Drop.
        "6 0 0 4294967295".into(),     // Pass to the next filter.
    ];
    let mut tc = Command::new("tc");
    tc.args(format!("filter add dev port{to} egress protocol ip bpf direct-action bytecode").split(' '));
    finish(tc.arg(format!("{},{}", program.len(), program.join(","))))
}

pub fn heal(member: usize) -> Result<()> {
    run(&format!("tc filter del dev port{member} egress"))
}

/// Runs a command whose words hold no spaces.
pub fn run(line: &str) -> Result<()> {
    let (program, arguments) = line.split_once(' ').unwrap_or((line, ""));
    finish(Command::new(program).args(arguments.split(' ')))
}

fn finish(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
