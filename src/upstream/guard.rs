//! Which addresses the hub may connect to when a tenant supplies the URL. This keeps tenants from reaching the hub's
//! private network through it.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};

use futures_util::future::BoxFuture;
use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

/// From IANA's special-purpose registries. In IPv6 only `2000::/3` is public at all, which also rules out NAT64.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 \
     192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
     ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20"
        .split(' ')
        .map(|range| range.parse().expect("the table holds only ranges"))
        .collect()
});

pub type Lookup = Arc<dyn Fn(String) -> BoxFuture<'static, std::io::Result<Vec<IpAddr>>> + Send + Sync>;

#[derive(Clone)]
pub struct Guard {
    allowed: Arc<[IpNet]>,
    lookup: Lookup,
    /// One socket that is allowed although its range is not: the demo's sample upstream.
    pub exception: Option<SocketAddr>,
}

#[derive(Debug)]
pub struct Forbidden;

impl std::fmt::Display for Forbidden {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("it is at a private address, which the operator has not allowed in STALLAGE_UPSTREAM_ALLOW")
    }
}

impl std::error::Error for Forbidden {}

impl Guard {
    pub fn new(allowed: &[IpNet]) -> Self {
        let system = |host: String| -> BoxFuture<'static, _> {
            Box::pin(async move { Ok(tokio::net::lookup_host((host, 0)).await?.map(|address| address.ip()).collect()) })
        };
        Self::with_lookup(allowed, Arc::new(system))
    }

    pub fn with_lookup(allowed: &[IpNet], lookup: Lookup) -> Self {
        Self { allowed: allowed.into(), lookup, exception: None }
    }

    pub fn allows(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        self.allowed.iter().any(|range| range.contains(&address))
            || !NOT_PUBLIC.iter().any(|range| range.contains(&address))
    }

    /// Checks a literal address, which never reaches the resolver. Names are checked each time they are resolved.
    pub fn check_literal(&self, url: &Url) -> Result<(), Forbidden> {
        match url.host() {
            Some(Host::Ipv4(address))
                if url.port().is_some_and(|port| self.exception == Some((address, port).into())) =>
            {
                Ok(())
            }
            Some(Host::Ipv4(address)) if !self.allows(address.into()) => Err(Forbidden),
            Some(Host::Ipv6(address)) if !self.allows(address.into()) => Err(Forbidden),
            _ => Ok(()),
        }
    }

    /// The checks that can be made at registration without a DNS lookup: literal addresses, and `localhost`.
    pub fn check_obvious(&self, url: &Url) -> Result<(), Forbidden> {
        let loopback: [IpAddr; 2] = [std::net::Ipv4Addr::LOCALHOST.into(), std::net::Ipv6Addr::LOCALHOST.into()];
        if url.host_str() == Some("localhost") && !loopback.into_iter().any(|address| self.allows(address)) {
            return Err(Forbidden);
        }
        self.check_literal(url)
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let mut addresses = (guard.lookup)(name.as_str().into()).await?;
            addresses.retain(|address| guard.allows(*address));
            if addresses.is_empty() {
                return Err(Forbidden.into());
            }
            Ok(Box::new(addresses.into_iter().map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_and_allowed_addresses_pass() {
        let guard = Guard::new(&["10.1.0.0/16".parse().unwrap()]);
        let refused = "127.0.0.1 0.0.0.0 10.2.0.1 169.254.169.254 100.64.0.1 192.168.1.1 172.31.0.1 255.255.255.255 \
                       ::1 :: fe80::1 fd00::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1:: 2001::1 ff02::1";
        for address in refused.split(' ') {
            assert!(!guard.allows(address.parse().unwrap()), "{address}");
        }
        for address in ["10.1.2.3", "::ffff:10.1.2.3", "93.184.216.34", "2606:4700::1"] {
            assert!(guard.allows(address.parse().unwrap()), "{address}");
        }
        for url in ["http://2130706433/", "http://0x7f.1/", "http://[::ffff:7f00:1]/", "http://LOCALHOST/"] {
            assert!(guard.check_obvious(&url.parse().unwrap()).is_err(), "{url}");
        }
    }
}
