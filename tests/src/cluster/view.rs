//! What one node believes about the Cluster.

use std::ops::RangeInclusive;

use crate::Server;

/// How far above its client port a node listens to the other nodes.
const BUS_OFFSET: u16 = 10_000;

/// A parsed `CLUSTER NODES`, ordered so that two nodes that agree have equal views.
#[derive(Debug, PartialEq)]
pub(super) struct View(Vec<Member>);

#[derive(Debug, PartialEq)]
pub(super) struct Member {
    pub(super) id: String,
    pub(super) port: u16,
    /// The id of the node that this one replicates.
    pub(super) primary: Option<String>,
    /// Known to the others, and not suspected of having failed.
    pub(super) trusted: bool,
    pub(super) slots: Vec<RangeInclusive<u16>>,
    /// Settles rival claims to a slot. A replica has no say, so its epoch is left out.
    epoch: Option<u64>,
}

impl View {
    pub(super) async fn of(node: &Server) -> Option<Self> {
        let text: String = node.try_query(&["CLUSTER", "NODES"]).await.ok()?;
        let mut members = text.lines().map(Member::parse).collect::<Option<Vec<_>>>()?;
        members.sort_by_key(|member| member.port);
        Some(Self(members))
    }

    pub(super) fn members(&self) -> &[Member] {
        &self.0
    }

    pub(super) fn member(&self, node: &Server) -> Option<&Member> {
        self.0.iter().find(|member| member.port == node.port())
    }

    pub(super) fn owner(&self, slot: u16) -> Option<&Member> {
        self.0.iter().find(|member| member.slots.iter().any(|range| range.contains(&slot)))
    }

    pub(super) fn primary_of(&self, replica: &Member) -> Option<&Member> {
        self.0.iter().find(|member| replica.primary.as_ref() == Some(&member.id))
    }
}

impl Member {
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<_> = line.split(' ').collect();
        let [id, address, flags, primary, _ping, _pong, epoch, _link, slots @ ..] = &fields[..]
        else {
            return None;
        };
        // A TLS node shows its client port as 0 on the Unix socket, so go by the bus port.
        let bus_port: u16 = address.split(['@', ',']).nth(1)?.parse().ok()?;
        let primary = (*primary != "-").then(|| (*primary).to_owned());
        Some(Self {
            id: (*id).to_owned(),
            port: bus_port.checked_sub(BUS_OFFSET)?,
            trusted: !["fail", "handshake", "noaddr"].iter().any(|flag| flags.contains(flag)),
            slots: slots.iter().filter_map(|slots| parse_range(slots)).collect(),
            epoch: epoch.parse().ok().filter(|_| primary.is_none()),
            primary,
        })
    }
}

/// Reads `7` or `0-5460`, and passes over the bracketed notes on migrating slots.
fn parse_range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?)
}
