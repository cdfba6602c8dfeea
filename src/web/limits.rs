//! One replica's limits on requests that are not paid calls. The router has the limits on those.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;

use crate::config::Settings;
use crate::ids::Account;
use crate::rate_limit::RateLimit;

const MANAGEMENT_RATE_MIN: NonZeroU32 = NonZeroU32::new(1000).unwrap();
const ENTRIES_PER_MINUTE: NonZeroU32 = NonZeroU32::new(60).unwrap();

pub struct Limits {
    /// Requests by an account's tokens.
    pub browsing: RateLimit<Account>,
    /// Requests by an account's keys, counted apart so that a runaway agent cannot keep out its own stop.
    pub management: RateLimit<Account>,
    /// Requests with no valid credential.
    pub address: RateLimit<IpAddr>,
    /// Sign-ins, sign-ups and registrations from one address.
    pub entry: RateLimit<IpAddr>,
}

impl Limits {
    pub fn new(settings: &Settings) -> Self {
        let per_address = settings.address_rate_limit.unwrap_or(settings.rate_limit);
        let per_manager = settings.rate_limit.max(MANAGEMENT_RATE_MIN);
        Self {
            browsing: RateLimit::per_second(
                per_manager,
                format!("The account's tokens may make {per_manager} such requests a second."),
            ),
            management: RateLimit::per_second(
                per_manager,
                format!("The account may make {per_manager} such requests a second."),
            ),
            address: RateLimit::per_second(
                per_address,
                format!("Without a credential, one address may make {per_address} requests a second."),
            ),
            entry: RateLimit::per_minute(ENTRIES_PER_MINUTE, "There were too many attempts from this address."),
        }
    }
}

/// One IPv6 customer has a whole /64, so that counts as one address.
pub fn address_key(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}
