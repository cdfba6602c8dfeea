//! How each type of setting is read from text.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;

use ipnet::IpNet;
use url::Url;

use crate::money::Amount;

pub trait FromSetting: Sized {
    fn from_setting(text: &str) -> Result<Self, String>;
}

macro_rules! parsed {
    ($($kind:ty => $expected:literal),*) => {$(
        impl FromSetting for $kind {
            fn from_setting(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| format!(concat!("expected ", $expected, ", found `{}`"), text))
            }
        }
    )*};
}

parsed! {
    String => "text",
    PathBuf => "a path",
    u32 => "a whole number",
    NonZeroU32 => "a whole number above zero",
    SocketAddr => "an address such as 127.0.0.1:8402",
    Amount => "an amount with at most six decimals, such as 0.50"
}

macro_rules! choices {
    ($($kind:ty { $($word:literal => $value:expr),* })*) => {$(
        impl FromSetting for $kind {
            fn from_setting(text: &str) -> Result<Self, String> {
                match text.to_lowercase().as_str() {
                    $($word => Ok($value),)*
                    _ => Err(format!("expected {}, found `{text}`", [$($word),*].join(" or "))),
                }
            }
        }
    )*};
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signup {
    Closed,
    Open,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Auto,
    Json,
    Text,
}

choices! {
    bool { "true" => true, "false" => false }
    Signup { "closed" => Signup::Closed, "open" => Signup::Open }
    LogFormat { "auto" => LogFormat::Auto, "json" => LogFormat::Json, "text" => LogFormat::Text }
}

impl FromSetting for Url {
    fn from_setting(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| "expected a URL that starts with http:// or https://".into())
    }
}

impl FromSetting for IpNet {
    fn from_setting(text: &str) -> Result<Self, String> {
        text.parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
            .map_err(|_| format!("expected a range such as 10.0.0.0/8, found `{text}`"))
    }
}

impl<T: FromSetting> FromSetting for Option<T> {
    fn from_setting(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::from_setting(text)).transpose()
    }
}

impl<T: FromSetting> FromSetting for Vec<T> {
    fn from_setting(text: &str) -> Result<Self, String> {
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(T::from_setting).collect()
    }
}

/// Text that must stay out of logs.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("[secret]")
    }
}

impl FromSetting for Secret {
    fn from_setting(text: &str) -> Result<Self, String> {
        Ok(Self::new(text))
    }
}
