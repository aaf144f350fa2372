//! Who sent a request.

use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;
use ipnet::IpNet;

/// Walks `X-Forwarded-For` from the right for as long as the hop is a trusted proxy. Anything
/// further left is the sender's own claim. `None` if a trusted proxy wrote no address.
pub(crate) fn client_address(
    peer: IpAddr,
    headers: &HeaderMap,
    trusted_proxies: &[IpNet],
) -> Option<IpAddr> {
    let lines = headers.get_all("x-forwarded-for").iter().rev();
    let hops = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
    let mut client = peer.to_canonical();
    for hop in hops {
        if !trusted_proxies
            .iter()
            .any(|network| network.contains(&client))
        {
            break;
        }
        let hop = str::from_utf8(hop).ok()?.trim();
        // Azure's gateways add the port.
        let address = hop
            .parse()
            .or_else(|_| hop.parse().map(|socket: SocketAddr| socket.ip()));
        client = address.ok()?.to_canonical();
    }
    Some(client)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(peer: &str, lines: &[&str]) -> Option<String> {
        let name = http::HeaderName::from_static("x-forwarded-for");
        let headers = lines
            .iter()
            .map(|line| (name.clone(), line.parse().unwrap()))
            .collect();
        let trusted = ["198.51.100.0/24".parse().unwrap()];
        client_address(peer.parse().unwrap(), &headers, &trusted).map(|address| address.to_string())
    }

    #[test]
    fn only_trusted_proxies_are_believed() {
        assert_eq!(
            client("203.0.113.9", &["192.0.2.1"]).unwrap(),
            "203.0.113.9"
        );
        assert_eq!(client("198.51.100.1", &[]).unwrap(), "198.51.100.1");
        assert_eq!(
            client("198.51.100.1", &["192.0.2.1, 203.0.113.9"]).unwrap(),
            "203.0.113.9"
        );
        assert_eq!(
            client("198.51.100.1", &["junk", "192.0.2.1:443, 198.51.100.2"]).unwrap(),
            "192.0.2.1"
        );
        assert_eq!(
            client("::ffff:198.51.100.1", &["::ffff:192.0.2.1"]).unwrap(),
            "192.0.2.1"
        );
        assert_eq!(client("198.51.100.1", &["192.0.2.1, unknown"]), None);
    }
}
