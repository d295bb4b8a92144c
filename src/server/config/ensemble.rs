//! Settings for an ensemble, and the two files beside zoo.cfg that complete them: `myid` and the dynamic file.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::file::{PropertiesFile, read_text, refuse_trailing_comment};
use super::members::{MAJORITIES_ONLY, parse_id, parse_version};
use super::table::{Setting, Topic, setting};
use super::value::{INT_MAX, Value};
use super::{Config, Member, Membership, Role};

/// A session id starts with its server's id, and a first byte of 255 marks a TTL node's owner.
const EXTENDED_TYPES_ID_MAX: u64 = 254;

pub(super) const TOPIC: Topic = Topic { title: "Ensemble", settings: SETTINGS, finish };

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    Setting::new("server.*", "",
        "A member, by id: `host:quorumPort:electionPort[:observer][;[clientHost:]clientPort]`.", store_member),
    setting!("dynamicConfigFile", "", dynamic_config_file = Some(path()),
        "File that holds the `server.N` lines in place of zoo.cfg. Its name ends in their version, in hex."),
    setting!("initLimit", "10", draft.init_limit_ticks = number(1..=INT_MAX),
        "Ticks that a new ensemble waits for all of its members before a majority forms it."),
    setting!("syncLimit", "5", draft.sync_limit_ticks = number(1..=INT_MAX),
        "Ticks without a leader after which a member closes its clients' connections."),
    setting!("cnxTimeout", "5000", peer_connect_timeout = millis(1),
        "Time in ms allowed to connect to another member."),
    setting!("reconfigEnabled", "false", reconfig_enabled = flag(),
        "Allow the `reconfig` operation."),
    setting!("standaloneEnabled", "true", standalone_enabled = flag(),
        "With false, a lone `server.N` line makes an ensemble of one, and `reconfig` may shrink to one voter."),
    setting!("peerType", "", peer_type = choice(&[("participant", Role::Participant), ("observer", Role::Observer)]),
        "`participant` or `observer`. The server's own `server.N` line wins."),
    setting!("quorumListenOnAllIPs", "false", quorum_listen_on_all_ips = flag(),
        "Listen for other members on every address, not only on the host in this server's line."),
    setting!("leaderServes", "yes", leader_serves = flag(),
        "With `no`, the leader takes no clients."),
    setting!("localSessionsEnabled", "false", local_sessions_enabled = flag(),
        "Keep new sessions on their own member, out of the log."),
    setting!("localSessionsUpgradingEnabled", "false", local_sessions_upgrading_enabled = flag(),
        "Make a local session global when it creates an ephemeral node."),
    setting!("readonlymode.enabled", "false", read_only_mode_enabled = flag(),
        "Without a quorum, go on serving reads to clients that allow it.").jvm_only(),
    setting!("linearizableReads", "false", linearizable_reads = flag(),
        "Confirm every read with a quorum, so that none is stale. ZooKeeper has no such setting."),
    Setting::new("group.*", "", "Stops the start: quorums are plain majorities.", refuse),
    Setting::new("weight.*", "", "Stops the start: quorums are plain majorities.", refuse),
    Setting::new("oraclePath", "", "Stops the start: quorums are plain majorities.", refuse),
];

fn store_member(config: &mut Config, value: Value) -> Result<()> {
    let member = Member::parse(value.key.trim_start_matches("server."), value.text)?;
    let id = member.id;
    ensure!(config.members.members.insert(id, member).is_none(), "another line also has id {id}: keep one");
    Ok(())
}

fn refuse(_: &mut Config, _: Value) -> Result<()> {
    bail!(MAJORITIES_ONLY)
}

fn finish(config: &mut Config) -> Result<()> {
    config.init_limit = config.tick * config.draft.init_limit_ticks;
    config.sync_limit = config.tick * config.draft.sync_limit_ticks;
    if let Some(path) = &config.dynamic_config_file {
        ensure!(
            config.members.members.is_empty(),
            "dynamicConfigFile is set, so move the server.N lines to {}",
            path.display()
        );
        config.members = read_dynamic_file(path).context("dynamicConfigFile")?;
        if config.members.members.is_empty() {
            config.warnings.push(format!("{} lists no member, so this server is standalone", path.display()));
        }
    }
    let id_file = config.data_dir.join("myid");
    if id_file.exists() {
        config.my_id = Some(read_id(&id_file)?);
    }
    if config.extended_types_enabled {
        let highest = config.members.members.keys().copied().chain(config.my_id).max().unwrap_or(0);
        ensure!(
            highest <= EXTENDED_TYPES_ID_MAX,
            "extendedTypesEnabled needs server ids up to {EXTENDED_TYPES_ID_MAX}: renumber server {highest}"
        );
    }
    if config.is_ensemble() { find_own_line(config, &id_file) } else { Ok(()) }
}

fn find_own_line(config: &mut Config, id_file: &Path) -> Result<()> {
    config.members.check()?;
    // Notepad adds the extension, and Explorer hides it.
    let is_misnamed = id_file.with_extension("txt").exists();
    let fix =
        if is_misnamed { "rename myid.txt" } else { "write the N of this server's server.N line in it" };
    let id_file = id_file.display();
    let id = config.my_id.with_context(|| format!("{id_file} is missing: {fix}"))?;
    let me = config
        .me()
        .with_context(|| format!("{id_file} says {id}, but there is no server.{id}: correct either"))?;
    let role = me.role;
    if config.effective.contains_key("peerType") && config.peer_type != role {
        config.warnings.push(format!("peerType={} is ignored: server.{id} says {role}", config.peer_type));
    }
    config.peer_type = role;
    config.report("peerType", role);
    Ok(())
}

fn read_id(path: &Path) -> Result<u64> {
    parse_id(read_text(path)?.trim().lines().next().unwrap_or_default())
        .with_context(|| path.display().to_string())
}

fn read_dynamic_file(path: &Path) -> Result<Membership> {
    let version = path.extension().and_then(|hex| parse_version(hex.to_str()?)).unwrap_or(0);
    let mut membership = Membership { version, ..Membership::default() };
    for (line, key, spec) in PropertiesFile::read(path)?.entries() {
        refuse_trailing_comment(spec)
            .and_then(|()| membership.insert(key, spec))
            .with_context(|| format!("{}: line {line}", path.display()))?;
    }
    Ok(membership)
}
