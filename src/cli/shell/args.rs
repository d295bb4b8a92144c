//! A command's words, checked against its row of the table. The complaints are zkCli's.

use std::str::FromStr;

use getopts::{Fail, HasArg, Matches, Occur, Options};

use super::fault::{Fault, Result};
use super::table::Spec;

pub struct Args {
    pub spec: &'static Spec,
    matches: Matches,
}

impl Args {
    pub fn parse(spec: &'static Spec, words: &[String]) -> Result<Self> {
        let mut options = Options::new();
        for flag in spec.flags {
            let (short, long) = if flag.name.len() == 1 { (flag.name, "") } else { ("", flag.name) };
            let takes_value = if flag.value.is_empty() { HasArg::No } else { HasArg::Yes };
            options.opt(short, long, "", "", takes_value, Occur::Multi);
        }
        // `-file` is one flag, but `-se` is two.
        options.long_only(spec.flags.iter().any(|flag| flag.name.len() > 1));
        let matches = options.parse(words).map_err(|fail| match fail {
            Fail::UnrecognizedOption(name) => {
                let word = words.iter().find(|word| word.starts_with('-') && word.contains(&name));
                Fault::new(format!("Unrecognized option: {}", word.unwrap_or(&name)))
            }
            Fail::ArgumentMissing(name) => Fault::new(format!("Missing argument for option: {name}")),
            other => Fault::new(other),
        })?;
        Ok(Self { spec, matches })
    }

    pub fn misuse(&self) -> Fault {
        Fault::new(self.spec.usage_line())
    }

    pub fn has(&self, flag: &str) -> bool {
        self.matches.opt_present(flag)
    }

    pub fn value(&self, flag: &str) -> Option<String> {
        self.matches.opt_str(flag)
    }

    pub fn values(&self, flag: &str) -> Vec<String> {
        self.matches.opt_strs(flag)
    }

    /// `kind` completes the complaint "-x argument must be".
    pub fn number<T: FromStr>(&self, flag: &str, kind: &str) -> Result<Option<T>> {
        self.matches.opt_get(flag).map_err(|_| Fault::new(format!("-{flag} argument must be {kind}")))
    }

    /// The expected version, from `-v`.
    pub fn version(&self) -> Result<Option<i32>> {
        self.number("v", "an int value")
    }

    pub fn operand(&self, index: usize) -> Option<&str> {
        self.matches.free.get(index).map(String::as_str)
    }

    pub fn required(&self, index: usize) -> Result<&str> {
        self.operand(index).ok_or_else(|| self.misuse())
    }

    /// The first operand, which must be a valid path.
    pub fn path(&self) -> Result<&str> {
        let path = self.required(0)?;
        super::fault::check_path(path).map(|()| path)
    }
}
