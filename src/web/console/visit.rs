//! One browser's request: who is signed in, its cookies, and what its form holds.

use std::collections::HashMap;
use std::net::IpAddr;

use actix_web::HttpRequest;
use actix_web::cookie_0_18::time::Duration;
use actix_web::cookie_0_18::{Cookie, SameSite};
use actix_web::web::Data;
use bytes::Bytes;

use crate::auth::Permission;
use crate::error::{Error, Result};
use crate::ids::random_secret;
use crate::money::Amount;
use crate::operations::{Caller, Grant, Principal, members};
use crate::web::request;
use crate::web::site::Site;

const LOGIN_COOKIE: &str = "stallage_login";
/// Set for every browser, so that the sign-in form is protected too.
const BROWSER_COOKIE: &str = "stallage_browser";

#[derive(Clone)]
pub struct Visit {
    pub site: Data<Site>,
    pub caller: Caller,
    pub address: IpAddr,
    pub path: String,
    /// The path and the query, without the note of a finished form.
    pub url: String,
    /// The path's one placeholder.
    pub id: String,
    pub query: Fields,
    pub form: Fields,
    pub file: Bytes,
    pub login: String,
    pub browser: String,
    is_new_browser: bool,
}

#[derive(Clone, Default)]
pub struct Fields(pub HashMap<String, String>);

/// What can be typed into a field. The error says what to type instead.
pub trait FromField: Sized {
    fn from_field(text: &str) -> Result<Self, String>;
}

impl FromField for String {
    fn from_field(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl FromField for u32 {
    fn from_field(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "write a whole number".into())
    }
}

impl FromField for Amount {
    fn from_field(text: &str) -> Result<Self, String> {
        text.parse::<Self>().map_err(|problem| problem.to_string())
    }
}

impl Fields {
    pub fn raw(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// Nothing for a field that was left blank.
    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.raw(name).trim().to_owned()).filter(|text| !text.is_empty())
    }

    pub fn optional<T: FromField>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.text(name).map(|text| T::from_field(&text)).transpose();
        parsed.map_err(|problem| Error::of_field(name, format!(": {problem}.")))
    }

    pub fn required<T: FromField>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Error::of_field(name, " is missing."))
    }

    /// One of an enum's words.
    pub fn choice<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_value(self.text(name)?.into()).ok()
    }

    pub fn list(&self, name: &str) -> Option<Vec<String>> {
        Some(
            self.text(name)?
                .split([',', '\n'])
                .map(str::trim)
                .filter(|item| !item.is_empty())
                .map(str::to_owned)
                .collect(),
        )
    }
}

/// Over HTTPS the prefix keeps other subdomains from planting a cookie.
fn cookie_name(site: &Site, name: &str) -> String {
    [if site.url().starts_with("https:") { "__Host-" } else { "" }, name].concat()
}

impl Visit {
    pub async fn read(request: &HttpRequest, site: &Data<Site>) -> Result<Self> {
        let cookie = |name| request.cookie_0_18(&cookie_name(site, name)).map(|cookie| cookie.value().to_owned());
        let login = cookie(LOGIN_COOKIE).unwrap_or_default();
        let browser = cookie(BROWSER_COOKIE);
        let mut caller = site.operations.anonymous();
        if !login.is_empty() {
            caller = site.operations.caller(members::signed_in(&caller, &login).await?);
        }
        if matches!(caller.principal, Principal::Anonymous) {
            caller.memory = request::memory(request, site, None);
        }
        request::limit(request, site, &caller)?;
        let kept: Vec<_> =
            request.query_string().split('&').filter(|pair| !pair.is_empty() && !pair.starts_with("done=")).collect();
        Ok(Self {
            site: site.clone(),
            caller,
            address: request::client_address(request, site),
            path: request.path().into(),
            url: [request.path(), if kept.is_empty() { "" } else { "?" }, &kept.join("&")].concat(),
            id: request::placeholder(request),
            query: Fields(url::form_urlencoded::parse(request.query_string().as_bytes()).into_owned().collect()),
            form: Fields::default(),
            file: Bytes::new(),
            login,
            is_new_browser: browser.is_none(),
            browser: browser.unwrap_or_else(|| random_secret("web")),
        })
    }

    /// The grant that an operation needs, if whoever is signed in has it.
    pub fn grant<G: Grant>(&self) -> Result<G> {
        self.caller.grant()
    }

    pub fn may(&self, permission: Permission) -> bool {
        self.caller.may(permission)
    }

    pub fn csrf_token(&self) -> String {
        self.site.identity.vault.derive(&["csrf", &self.browser, &self.login]).hex()
    }

    /// Each rendered form has its own, by which a second sending is known.
    pub fn form_key(&self) -> String {
        random_secret("frm")
    }

    /// This page with one query value set, and its paging reset.
    pub fn url_with(&self, name: &str, value: &str) -> String {
        let mut kept: Vec<_> =
            self.query.0.iter().filter(|(known, _)| ![name, "done", "cursor"].contains(&known.as_str())).collect();
        kept.sort();
        format!(
            "{}?{}",
            self.path,
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).append_pair(name, value).finish()
        )
    }

    /// `login` is a new sign-in, or empty to sign out.
    pub fn cookies(&self, login: Option<&str>) -> Vec<String> {
        let build = |(name, value): (&str, &str)| {
            let lifetime =
                if value.is_empty() { Duration::ZERO } else { Duration::milliseconds(members::LOGIN_VALID_MS) };
            let cookie = Cookie::build((cookie_name(&self.site, name), value))
                .path("/")
                .http_only(true)
                .same_site(SameSite::Lax);
            cookie.secure(self.site.url().starts_with("https:")).max_age(lifetime).to_string()
        };
        let browser = self.is_new_browser.then_some((BROWSER_COOKIE, self.browser.as_str()));
        browser.into_iter().chain(login.map(|login| (LOGIN_COOKIE, login))).map(build).collect()
    }
}
