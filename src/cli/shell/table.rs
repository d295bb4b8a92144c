//! Every command of the shell. The table feeds parsing, help and completion.

use std::fmt::Write as _;

use super::args::Args;
use super::commands::{acl, control, dump, ensemble, load, nodes, quota, subtree, watches};
use super::fault::Result;
use super::session::Shell;

pub struct Spec {
    pub name: &'static str,
    /// For zkCli's commands this is zkCli's text, which leaves some flags out.
    pub syntax: &'static str,
    pub summary: &'static str,
    pub flags: &'static [Flag],
    pub run: fn(&mut Shell, &Args) -> Result,
}

pub struct Flag {
    pub name: &'static str,
    /// What its value is called; empty if it takes none.
    pub value: &'static str,
    pub meaning: &'static str,
}

const fn flag(name: &'static str, value: &'static str, meaning: &'static str) -> Flag {
    Flag { name, value, meaning }
}

const STAT: Flag = flag("s", "", "also print the stat");
const WATCH: Flag = flag("w", "", "watch for the next change");
const VERSION: Flag = flag("v", "version", "only if the data is at this version");
const DATA_FILE: Flag = flag("f", "file", "take the data from a file, or from stdin if it is -");

/// In zkCli's order, capitals first.
pub const COMMANDS: &[Spec] = &[
    Spec {
        name: "addWatch",
        syntax: "[-m mode] path # optional mode is one of [PERSISTENT, PERSISTENT_RECURSIVE] - \
                 default is PERSISTENT_RECURSIVE",
        summary: "Set a watch that stays set",
        flags: &[flag("m", "mode", "PERSISTENT for the node and its list of children alone")],
        run: watches::add_watch,
    },
    Spec {
        name: "addauth",
        syntax: "scheme auth",
        summary: "Add credentials to the session, as in: addauth digest user:password",
        flags: &[],
        run: acl::add_auth,
    },
    Spec { name: "close", syntax: "", summary: "End the session", flags: &[], run: control::close },
    Spec {
        name: "config",
        syntax: "[-c] [-w] [-s]",
        summary: "Print the ensemble's members",
        flags: &[flag("c", "", "only the version and the client addresses"), WATCH, STAT],
        run: ensemble::config,
    },
    Spec {
        name: "connect",
        syntax: "host:port",
        summary: "End the session and start another",
        flags: &[],
        run: control::connect,
    },
    Spec {
        name: "create",
        syntax: "[-s] [-e] [-c] [-t ttl] path [data] [acl]",
        summary: "Create a node, with null data if none is given",
        flags: &[
            flag("s", "", "add a sequence number to the name"),
            flag("e", "", "ephemeral: it goes with the session"),
            flag("c", "", "container: it goes after its last child"),
            flag("t", "ttl", "it goes after this many milliseconds unchanged and childless"),
            flag("p", "", "create missing parents too"),
            DATA_FILE,
        ],
        run: nodes::create,
    },
    Spec {
        name: "delete",
        syntax: "[-v version] path",
        summary: "Delete a node that has no children",
        flags: &[VERSION],
        run: nodes::delete,
    },
    Spec {
        name: "deleteall",
        syntax: "path [-b batch size]",
        summary: "Delete a subtree",
        flags: &[flag("b", "size", "deletions in one transaction (1000)")],
        run: subtree::delete_all,
    },
    Spec {
        name: "delquota",
        syntax: "[-n|-b|-N|-B] path",
        summary: "Remove a quota, or only the limits named",
        flags: &[
            flag("n", "", "the soft limit on nodes"),
            flag("b", "", "the soft limit on bytes"),
            flag("N", "", "the hard limit on nodes"),
            flag("B", "", "the hard limit on bytes"),
        ],
        run: quota::delete,
    },
    Spec {
        name: "du",
        syntax: "[-d depth] path",
        summary: "Print the bytes of data and the number of nodes in a subtree",
        flags: &[flag("d", "depth", "also for the nodes down to this depth (1)")],
        run: subtree::du,
    },
    Spec {
        name: "dump",
        syntax: "path [file]",
        summary: "Save a subtree's data and ACLs as lines of JSON",
        flags: &[],
        run: dump::dump,
    },
    Spec {
        name: "find",
        syntax: "path [-name pattern] [-data text] [-e]",
        summary: "Print the paths in a subtree that pass every test",
        flags: &[
            flag("name", "pattern", "the name matches; * is any text, ? any character"),
            flag("data", "text", "the data contains this text"),
            flag("e", "", "the node is ephemeral"),
        ],
        run: subtree::find,
    },
    Spec {
        name: "get",
        syntax: "[-s] [-w] [-b] [-x] path",
        summary: "Print a node's data",
        flags: &[
            STAT,
            WATCH,
            flag("b", "", "as base64"),
            flag("x", "", "as a hex dump"),
            flag("o", "file", "write the exact bytes to a file, or to stdout if it is -"),
        ],
        run: nodes::get,
    },
    Spec {
        name: "getAcl",
        syntax: "[-s] path",
        summary: "Print a node's ACL",
        flags: &[STAT],
        run: acl::get,
    },
    Spec {
        name: "getAllChildrenNumber",
        syntax: "path",
        summary: "Count the nodes below a node",
        flags: &[],
        run: nodes::count_descendants,
    },
    Spec {
        name: "getEphemerals",
        syntax: "path",
        summary: "List this session's ephemeral nodes, or those whose path starts so",
        flags: &[],
        run: nodes::ephemerals,
    },
    Spec {
        name: "help",
        syntax: "[command]",
        summary: "List the commands, or describe one",
        flags: &[],
        run: control::help,
    },
    Spec {
        name: "history",
        syntax: "",
        summary: "Print the latest commands with their numbers",
        flags: &[],
        run: control::history,
    },
    Spec {
        name: "listquota",
        syntax: "path",
        summary: "Print a quota and its usage",
        flags: &[],
        run: quota::list,
    },
    Spec {
        name: "load",
        syntax: "[-u] path [file]",
        summary: "Create a subtree from a dump",
        flags: &[flag("u", "", "overwrite the data and ACL of nodes that exist")],
        run: load::load,
    },
    Spec {
        name: "ls",
        syntax: "[-s] [-w] [-R] path",
        summary: "List a node's children",
        flags: &[STAT, WATCH, flag("R", "", "every path in the subtree")],
        run: nodes::ls,
    },
    Spec {
        name: "printwatches",
        syntax: "on|off",
        summary: "Turn the printing of watch events on or off",
        flags: &[],
        run: watches::print_watches,
    },
    Spec { name: "quit", syntax: "", summary: "Leave the shell", flags: &[], run: control::quit },
    Spec {
        name: "reconfig",
        syntax: "[-s] [-v version] [[-file path] | [-members \
                 serverID=host:port1:port2;port3[,...]*]] | [-add serverId=host:port1:port2;port3[,...]]* [-remove serverId[,...]*]",
        summary: "Change the ensemble's members",
        flags: &[
            STAT,
            flag("v", "version", "only if the list is at this version, in hex"),
            flag("file", "file", "take all of the new members from a file"),
            flag("members", "list", "all of the new members"),
            flag("add", "list", "members to add or alter"),
            flag("remove", "ids", "members to remove"),
        ],
        run: ensemble::reconfig,
    },
    Spec {
        name: "redo",
        syntax: "cmdno",
        summary: "Run a command from the history again",
        flags: &[],
        run: control::redo,
    },
    Spec {
        name: "removewatches",
        syntax: "path [-c|-d|-a] [-l]",
        summary: "Remove a node's watches",
        flags: &[
            flag("c", "", "only the one on its children"),
            flag("d", "", "only the one on its data"),
            flag("p", "", "only the persistent one"),
            flag("r", "", "only the recursive one"),
            flag("a", "", "all of them (the default)"),
            flag("l", "", "even with no connection"),
        ],
        run: watches::remove,
    },
    Spec {
        name: "set",
        syntax: "path data [-s] [-v version] [-b]",
        summary: "Replace a node's data",
        flags: &[STAT, VERSION, flag("b", "", "the data is given as base64"), DATA_FILE],
        run: nodes::set,
    },
    Spec {
        name: "setAcl",
        syntax: "[-s] [-v version] [-R] path acl",
        summary: "Replace a node's ACL with scheme:id:cdrwa,...",
        flags: &[
            STAT,
            flag("v", "version", "only if the ACL is at this version"),
            flag("R", "", "in the whole subtree"),
        ],
        run: acl::set,
    },
    Spec {
        name: "setquota",
        syntax: "-n|-b|-N|-B val path",
        summary: "Limit a subtree",
        flags: &[
            flag("n", "count", "soft limit on nodes"),
            flag("b", "bytes", "soft limit on bytes"),
            flag("N", "count", "hard limit on nodes"),
            flag("B", "bytes", "hard limit on bytes"),
        ],
        run: quota::set,
    },
    Spec {
        name: "stat",
        syntax: "[-w] path",
        summary: "Print a node's metadata",
        flags: &[WATCH],
        run: nodes::stat,
    },
    Spec {
        name: "sync",
        syntax: "path",
        summary: "Have the server catch up with the leader",
        flags: &[],
        run: nodes::sync,
    },
    Spec {
        name: "tree",
        syntax: "[-d depth] path",
        summary: "Draw a subtree",
        flags: &[flag("d", "depth", "only down to this depth")],
        run: subtree::tree,
    },
    Spec {
        name: "version",
        syntax: "",
        summary: "Print the shell's version",
        flags: &[],
        run: control::version,
    },
    Spec {
        name: "watch",
        syntax: "[-d] [-n count] path",
        summary: "Print each change in a subtree, until Ctrl-C",
        flags: &[
            flag("d", "", "with the node's data, read just after the change"),
            flag("n", "count", "stop after this many changes"),
        ],
        run: watches::follow,
    },
    Spec {
        name: "whoami",
        syntax: "",
        summary: "Print the identities that the server knows this session by",
        flags: &[],
        run: acl::who_am_i,
    },
];

pub fn find(name: &str) -> Option<&'static Spec> {
    COMMANDS.iter().find(|spec| spec.name == name)
}

/// What zkCli prints before it refuses an unknown command.
pub fn usage() -> String {
    let lines: String = COMMANDS.iter().map(|spec| format!("\t{}\n", spec.usage_line())).collect();
    format!("ZooKeeper -server host:port -client-configuration properties-file cmd args\n{lines}")
}

impl Spec {
    pub fn usage_line(&self) -> String {
        format!("{} {}", self.name, self.syntax)
    }

    pub fn help(&self) -> String {
        let mut text = format!("{}\n{}.", self.usage_line(), self.summary);
        for Flag { name, value, meaning } in self.flags {
            let _ = write!(text, "\n    {:16}{meaning}", format!("-{name} {value}"));
        }
        text
    }

    pub fn takes_path(&self) -> bool {
        self.syntax.split(' ').any(|word| word == "path")
    }
}
