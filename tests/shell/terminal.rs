//! The shell on a pseudo-terminal, which util-linux's `script` provides.

use std::fs;
use std::io::{Read, Write};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use crate::support::{ROOKERY, Running, Site};

struct Terminal {
    script: Running,
    chunks: Receiver<Vec<u8>>,
    /// What has been shown since the last text that was expected.
    unread: String,
    commands: usize,
}

impl Terminal {
    fn open(site: &Site) -> Self {
        let mut command = site.program("script");
        command.args(["-qefc", r#"exec "$ROOKERY" cli -server "$ADDRESS""#, "/dev/null"]);
        command.envs([
            ("ROOKERY", ROOKERY),
            ("ADDRESS", &site.address),
            ("TERM", "xterm"),
            ("SHELL", "/bin/sh"),
        ]);
        let mut script = Running::start(&mut command);
        let (mut screen, (sender, chunks)) = (script.0.stdout.take().unwrap(), mpsc::channel());
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = screen.read(&mut buffer) {
                let _ = sender.send(buffer[..count].to_vec());
            }
        });
        let mut terminal = Self { script, chunks, unread: String::new(), commands: 0 };
        terminal.expect(") 0] ");
        terminal
    }

    fn press(&mut self, keys: &str) {
        self.script.0.stdin.as_ref().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    /// Gives what was shown up to the end of `text`.
    #[track_caller]
    fn expect(&mut self, text: &str) -> String {
        loop {
            if let Some(start) = self.unread.find(text) {
                return self.unread.drain(..start + text.len()).collect();
            }
            let Ok(chunk) = self.chunks.recv_timeout(Duration::from_secs(60)) else {
                panic!("no {text:?} in {:?}", self.unread);
            };
            self.unread += &String::from_utf8_lossy(&chunk);
        }
    }

    fn next_prompt(&mut self) -> String {
        self.commands += 1;
        self.expect(&format!(") {}] ", self.commands))
    }

    #[track_caller]
    fn enter(&mut self, keys: &str, wanted: &str) {
        self.press(&format!("{keys}\r"));
        let shown = self.next_prompt();
        assert!(shown.contains(wanted), "no {wanted:?} in {shown:?}");
    }

    fn leave(mut self) {
        self.press("\x04");
        assert!(self.script.0.wait().unwrap().success());
    }
}

#[test]
fn tab_completes_commands_flags_and_paths() {
    let site = Site::new();
    site.create(["/apple", "/apricot", "/apple/two words", "/apple/two words/core"], b"pip");
    let mut terminal = Terminal::open(&site);
    terminal.enter("getAll\t/app\t", "\n2\r\n");
    terminal.enter("find /apr\t -n\tapricot", "\n/apricot\r\n");
    terminal.enter("get /app\t\t\t\t\t", "\npip\r\n");
    terminal.enter("history", "2 - get \"/apple/two words/core\"");
    terminal.press("ls /ap\t\t");
    terminal.expect("apple");
    terminal.expect("apricot");
    terminal.enter("r\t", "\n[]\r\n");
    terminal.leave();
}

#[test]
fn history_outlives_the_shell_but_credentials_do_not() {
    let site = Site::new();
    let mut terminal = Terminal::open(&site);
    terminal.enter("sync /", "Sync is OK");
    terminal.enter("addauth digest dee:secret", "");
    terminal.leave();
    assert!(!fs::read_to_string(site.home.path().join(".rookery_history")).unwrap().contains("secret"));
    let mut terminal = Terminal::open(&site);
    terminal.enter("\x1b[A", "Sync is OK");
    terminal.leave();
}

#[test]
fn data_cannot_drive_the_terminal() {
    let site = Site::new();
    site.create(["/a"], b"\x1b]0;title\x07\r\x9b");
    let mut terminal = Terminal::open(&site);
    for command in ["get /a", "get -o - /a"] {
        terminal.enter(command, r"\u001b]0;title\u0007\u000d\x9b");
    }
    terminal.leave();
}

#[test]
fn a_flood_of_events_does_not_hang_the_prompt() {
    let site = Site::new();
    let mut terminal = Terminal::open(&site);
    terminal.enter("addWatch /", "");
    for round in 0..5 {
        site.create((0..1000).map(|number| format!("/{round}-{number}")), b"");
        terminal.enter("sync /", "Sync is OK");
    }
    terminal.leave();
}

#[test]
fn events_show_at_the_prompt_and_ctrl_c_stops_only_the_command() {
    let site = Site::new();
    let mut terminal = Terminal::open(&site);
    terminal.enter("stat -w /a", "Node does not exist");
    site.create(["/a"], b"");
    terminal.expect("type:NodeCreated path:/a");
    terminal.press("watch /a\r");
    terminal.expect("Watching /a");
    terminal.press("\x03");
    terminal.next_prompt();
    terminal.enter("ls -R /a", "\n/a\r\n");
    terminal.leave();
}
