//! Keeps stored endpoints away from private addresses.
//!
//! The guard is the HTTP client's resolver, so the addresses that it checks are the only ones
//! that the client can connect to. A literal address is never resolved, and is checked apart.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{Arc, LazyLock},
};

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

/// Special-purpose ranges, multicast, all of IPv6 outside global unicast, and the address at which
/// an Azure machine reaches its host.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
     192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 \
     168.63.129.16/32 224.0.0.0/3 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 3fff::/20"
        .split_whitespace()
        .map(|range| range.parse().expect("the ranges are valid"))
        .collect()
});

#[derive(Debug, thiserror::Error)]
#[error("{0} is a private address; to allow it, list it in deliver.allow_networks")]
pub(crate) struct Blocked(IpAddr);

#[derive(Clone)]
pub(crate) struct Guard(Arc<[IpNet]>);

impl Guard {
    pub fn new(allowed: &[IpNet]) -> Self {
        Self(allowed.into())
    }

    fn check(&self, address: IpAddr) -> Result<(), Blocked> {
        let address = reached(address);
        let is_in = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
        if is_in(&NOT_PUBLIC) && !is_in(&self.0) {
            return Err(Blocked(address));
        }
        Ok(())
    }

    pub fn check_literal(&self, url: &Url) -> Result<(), Blocked> {
        match url.host() {
            Some(Host::Ipv4(address)) => self.check(address.into()),
            Some(Host::Ipv6(address)) => self.check(address.into()),
            Some(Host::Domain(_)) | None => Ok(()),
        }
    }
}

/// The IPv4 address behind a mapped, NAT64 or 6to4 one.
fn reached(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else {
        return address;
    };
    match v6.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into(),
        _ => address,
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let (allowed, refused): (Vec<SocketAddr>, _) =
                tokio::net::lookup_host((name.as_str(), 0))
                    .await?
                    .partition(|address| guard.check(address.ip()).is_ok());
            match refused.first() {
                Some(address) if allowed.is_empty() => Err(Blocked(address.ip()).into()),
                _ => Ok(Box::new(allowed.into_iter()) as Addrs),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(guard: &Guard, host: &str) -> bool {
        let url = format!("http://{host}/").parse().unwrap();
        guard.check_literal(&url).is_ok()
    }

    #[test]
    fn private_addresses_are_refused_in_every_spelling() {
        let guard = Guard::new(&[]);
        let private = "127.0.0.1 127.1 2130706433 0x7f.0.0.1 0177.0.0.1 0.0.0.0 10.1.2.3 \
            100.64.0.1 169.254.1.1 172.31.255.255 192.168.0.1 224.0.0.1 255.255.255.255 [::] [::1] \
            [::ffff:10.0.0.1] [::10.0.0.1] [64:ff9b::10.0.0.1] [64:ff9b:1::1] [2002:a00:1::] \
            [2001::1] [fd00::1] [fe80::1] [ff02::1] 168.63.129.16";
        for host in private.split_whitespace() {
            assert!(!passes(&guard, host), "{host}");
        }
        let public = "172.32.0.1 100.128.0.1 [::ffff:11.0.0.1] [64:ff9b::11.0.0.1] [2600::1]";
        for host in public.split(' ') {
            assert!(passes(&guard, host), "{host}");
        }
    }

    #[test]
    fn allow_networks_opens_only_what_it_lists() {
        let guard = Guard::new(&["10.1.0.0/16".parse().unwrap()]);
        assert!(passes(&guard, "10.1.2.3") && passes(&guard, "[::ffff:10.1.2.3]"));
        assert!(!passes(&guard, "10.2.0.1"));
    }
}
