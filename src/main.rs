//! The `rookery` command.

use std::env;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // In KiB. A deleted subtree frees scattered pieces, which should go back to the system too.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_min_size, 64);
    if let Some(file) = kerberos_configuration() {
        // SAFETY: there is no other thread yet.
        unsafe { env::set_var("KRB5_CONFIG", file) };
    }
    rookery::cli::main()
}

/// The last `java.security.krb5.conf` among the JVM flags and a server's `-D` arguments. The system's
/// Kerberos library can be told of that file through the environment alone.
fn kerberos_configuration() -> Option<String> {
    let args: Vec<_> = env::args_os().skip(1).filter_map(|arg| arg.into_string().ok()).collect();
    let is_server = args.first().is_some_and(|command| command == "server");
    let variables = [if is_server { "SERVER_JVMFLAGS" } else { "CLIENT_JVMFLAGS" }, "JVMFLAGS"];
    let flags = variables.map(|name| env::var(name).unwrap_or_default()).join(" ");
    let words = flags.split_whitespace().chain(args.iter().filter(|_| is_server).map(String::as_str));
    let mut files = words.filter_map(|word| word.split_once('=')).filter_map(|(name, file)| {
        let name = name.trim_start_matches(['"', '\'']).trim_start_matches("-D");
        (name == "java.security.krb5.conf").then(|| file.trim_matches(['"', '\'']))
    });
    files.next_back().filter(|file| !file.is_empty()).map(str::to_owned)
}
