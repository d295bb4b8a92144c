//! Waiting in a line of sequential nodes, which is what locks and elections are. Each contender watches
//! only the one just ahead of it, so a release wakes no herd.

use super::guard::Guard;
use super::own_node::OwnNode;
use super::place::{Deadline, Place};
use crate::client::{Error, ErrorCode, Result};

const SEQUENCE_DIGITS: usize = 10;

/// A kind of contender. The labels are the ones that Curator looks for in a name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Lock,
    Reader,
    Writer,
    Candidate,
}

impl Role {
    fn label(self) -> &'static str {
        match self {
            Self::Lock => "lock-",
            Self::Reader => "__READ__",
            Self::Writer => "__WRIT__",
            Self::Candidate => "latch-",
        }
    }

    fn waits_for(self, name: &str) -> bool {
        self != Self::Reader || !name.contains(self.label())
    }
}

/// The contenders' names, first in line first.
pub fn contenders(place: &Place, deadline: Deadline) -> Result<Vec<String>> {
    let mut names = place.children(deadline)?;
    names.retain(|name| sequence(name).is_some());
    names.sort_by_cached_key(|name| sequence(name));
    Ok(names)
}

fn sequence(name: &str) -> Option<u32> {
    let digits = name.get(name.len().checked_sub(SEQUENCE_DIGITS)?..)?;
    digits.parse().ok()
}

/// After 2³¹ children the numbers repeat or turn negative, and a newcomer could pass the holder.
fn keeps_order(name: &str, role: Role) -> bool {
    let number = name.rsplit_once(role.label()).and_then(|(_, number)| number.parse().ok());
    number.is_some_and(|number| (0..i32::MAX).contains(&number))
}

/// Joins the line and blocks until nobody is in the way.
pub fn take_turn(place: &Place, role: Role, data: &[u8], deadline: Deadline) -> Result<Guard> {
    let (node, stat) = OwnNode::create(place, role.label(), data, deadline)?;
    if !keeps_order(&node.name, role) {
        let advice = "has used up its sequence numbers: delete it while nobody holds it";
        return Err(Error::Config(format!("{:?} {advice}", place.path)));
    }
    loop {
        // A read-only server cannot tell whether the session, and so the place in line, still stands.
        place.await_quorum(deadline)?;
        let names = contenders(place, deadline)?;
        let position = names.iter().position(|name| *name == node.name).ok_or(ErrorCode::NoNode)?;
        let Some(ahead) = names[..position].iter().rfind(|name| role.waits_for(name)) else {
            return Guard::new(node, stat.czxid, deadline);
        };
        place.wait_for_deletion(&place.child(ahead), deadline)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_has_overflowed_gives_no_place_in_line() {
        let numbers = ["0000000000", "2147483646", "2147483647", "-2147483648", "-000000001"];
        let kept = numbers.map(|number| keeps_order(&format!("_c_1-lock-{number}"), Role::Lock));
        assert_eq!(kept, [true, true, false, false, false]);
    }
}
