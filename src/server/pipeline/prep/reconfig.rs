//! Decides a reconfig, as far as can be done without asking the new members.

use super::checks::{Checker, require};
use crate::protocol::ErrorCode::{self, *};
use crate::protocol::{Permissions, Reconfig, path};
use crate::server::config::Membership;
use crate::server::warn::warn_limited;

impl Checker<'_> {
    /// The members that the request asks for. `current` is `None` while another change is under way.
    pub fn reconfig(
        &self,
        request: &Reconfig,
        current: Option<&Membership>,
    ) -> Result<Membership, ErrorCode> {
        require(self.config.reconfig_enabled, ReconfigDisabled)?;
        require(self.config.is_ensemble(), Unimplemented)?;
        let current = current.ok_or(ReconfigInProgress)?;
        require(request.version == -1 || request.version == current.version, BadVersion)?;
        let Reconfig { joining, leaving, new_members, .. } = request;
        let members = current.reconfigured(joining.as_deref(), leaving.as_deref(), new_members.as_deref());
        let members = members.map_err(|error| {
            warn_limited!("refused a reconfig: {error:#}");
            BadArguments
        })?;
        require(members.voters().count() > usize::from(self.config.standalone_enabled), BadArguments)?;
        // ZooKeeper checks this last. Here it comes before anyone is dialled.
        self.node(path::CONFIG, Permissions::WRITE)?;
        Ok(members)
    }
}
