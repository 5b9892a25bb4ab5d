//! Which addresses may be dialled: public ones, and those that the operator lists.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

const fn v4([a, b, c, d]: [u8; 4], bits: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), bits)
}

const fn v6(first: u16, second: u16, bits: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), bits)
}

const SPECIAL_V4: [Ipv4Net; 15] = [
    v4([0, 0, 0, 0], 8),        // This host
    v4([10, 0, 0, 0], 8),       // Private
    v4([100, 64, 0, 0], 10),    // Shared by a carrier, with Alibaba's metadata
    v4([127, 0, 0, 0], 8),      // Loopback
    v4([168, 63, 129, 16], 32), // Azure's host agent
    v4([169, 254, 0, 0], 16),   // Link-local, with most clouds' metadata
    v4([172, 16, 0, 0], 12),    // Private
    v4([192, 0, 0, 0], 24),     // Protocols
    v4([192, 0, 2, 0], 24),     // Documentation
    v4([192, 88, 99, 0], 24),   // 6to4 relays
    v4([192, 168, 0, 0], 16),   // Private
    v4([198, 18, 0, 0], 15),    // Benchmarks
    v4([198, 51, 100, 0], 24),  // Documentation
    v4([203, 0, 113, 0], 24),   // Documentation
    v4([224, 0, 0, 0], 3),      // Multicast, reserved and broadcast
];

/// Nothing outside it is public.
const GLOBAL_V6: Ipv6Net = v6(0x2000, 0, 3);
const SPECIAL_V6: [Ipv6Net; 4] = [
    v6(0x2001, 0, 23),     // Protocols, with Teredo's tunnels
    v6(0x2001, 0xdb8, 32), // Documentation
    v6(0x2002, 0, 16),     // 6to4 tunnels
    v6(0x3fff, 0, 20),     // Documentation
];
/// How a network without IPv4 reaches it.
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

#[derive(Clone, Debug, Default, clap::Args)]
pub struct AddressRule {
    /// Private addresses or ranges that callbacks and agents may reach, separated by commas
    #[arg(long, global = true, env = "BOTFERRY_ALLOW_ADDRESSES")]
    #[arg(value_name = "BOTFERRY_ALLOW_ADDRESSES", value_parser = parse_ranges)]
    allow_addresses: Option<Box<[IpNet]>>,
}

fn parse_ranges(text: &str) -> Result<Box<[IpNet]>, String> {
    let parse = |range: &str| {
        let parsed = range.parse().or_else(|_| range.parse::<IpAddr>().map(IpNet::from));
        parsed.map_err(|_| format!("`{range}` is not an address or a range such as 10.2.0.0/16"))
    };
    text.split(',').map(str::trim).filter(|range| !range.is_empty()).map(parse).collect()
}

impl std::str::FromStr for AddressRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self { allow_addresses: Some(parse_ranges(text)?) })
    }
}

impl AddressRule {
    pub fn permits(&self, address: IpAddr) -> bool {
        let reached = match address {
            IpAddr::V6(v6) if NAT64.contains(&v6) => Ipv4Addr::from(v6.to_bits() as u32).into(),
            _ => address.to_canonical(),
        };
        is_public(reached)
            || self.allow_addresses.iter().flatten().any(|range| range.contains(&reached))
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => !SPECIAL_V4.iter().any(|range| range.contains(&v4)),
        IpAddr::V6(v6) => {
            GLOBAL_V6.contains(&v6) && !SPECIAL_V6.iter().any(|range| range.contains(&v6))
        }
    }
}
