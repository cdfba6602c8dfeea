//! Turns a description's security schemes into the manifest's `auth`, and says which parameters to hide.

use serde_json::Value;

use super::description::{Description, Operation, entries, list};
use crate::catalog::credential::Auth;
use crate::catalog::style::scalar;

#[derive(Default)]
pub struct Security {
    pub auth: Option<Auth>,
    keys: Vec<ApiKey>,
}

/// Where a security scheme sends an API key. Both fields are in lower case.
struct ApiKey {
    name: String,
    /// `header`, `query` or `cookie`.
    place: String,
}

impl Security {
    /// Whether a parameter is the provider's credential, which no buyer may see or set.
    pub fn hides(&self, name: &str, place: &str, about: &Value) -> bool {
        let name = name.to_lowercase();
        let about = about.as_str().unwrap_or_default().to_lowercase();
        // Some descriptions repeat their bearer token as an ordinary parameter.
        let repeats_token = matches!(name.as_str(), "token" | "access_token")
            && self.auth.is_some()
            && (place == "header"
                || about.is_empty() && place == "formData"
                || about.contains("authentication")
                || about.contains("access token"));
        let is_key =
            |key: &ApiKey| key.name == name && (key.place == place || key.place == "query" && place == "formData");
        place != "path" && (self.keys.iter().any(is_key) || repeats_token)
    }
}

/// Takes the scheme that most of the chosen operations use; an API key wins a tie, since it never expires.
pub fn choose(
    description: &Description<'_>,
    operations: &[(&Operation<'_>, String)],
    service: &str,
    notes: &mut Vec<String>,
) -> Security {
    let root = description.root;
    let declared =
        if description.is_swagger { &root["securityDefinitions"] } else { &root["components"]["securitySchemes"] };
    let schemes: Vec<_> =
        entries(declared).filter_map(|(name, scheme)| Some((name, description.resolve(scheme).ok()?))).collect();
    let uses = |name: &str| {
        let requires = |operation: &Operation<'_>| {
            list(operation.fields.get("security").unwrap_or(&root["security"]))
                .iter()
                .any(|option| option.get(name).is_some())
        };
        operations.iter().filter(|(operation, _)| requires(operation)).count()
    };
    let variable = |what: &str| format!("{}_{what}", service.to_uppercase().replace('-', "_"));
    let usable =
        schemes.iter().rev().filter_map(|(name, scheme)| Some((uses(name), auth_of(scheme, &variable)?, *scheme)));
    // A description that never says where its schemes apply is taken to need them everywhere.
    let says_where = root.get("security").is_some()
        || operations.iter().any(|(operation, _)| operation.fields.get("security").is_some());
    let chosen = usable
        .filter(|(uses, ..)| *uses > 0 || !says_where)
        .max_by_key(|(uses, auth, scheme)| (*uses, scheme["type"] == "apiKey", auth.bearer.is_some()));
    let chosen_scheme = chosen.as_ref().map(|(.., scheme)| *scheme);
    let is_needed_too = |name: &str| {
        let options =
            operations.iter().map(|(operation, _)| list(operation.fields.get("security").unwrap_or(&root["security"])));
        options
            .into_iter()
            .any(|options| !options.is_empty() && options.iter().all(|option| option.get(name).is_some()))
    };
    for (name, _) in schemes.iter().filter(|(name, scheme)| chosen_scheme != Some(scheme) && is_needed_too(name)) {
        notes.push(format!("Some operations need the scheme `{name}`, which is not sent: `auth` holds one key or password. A value that is not secret can go under `headers`."));
    }
    if chosen_scheme.is_some_and(|scheme| matches!(scheme["type"].as_str(), Some("oauth2" | "openIdConnect"))) {
        notes.push("The hub does not run OAuth flows: give it a long-lived access token.".into());
    }
    let auth = chosen.map(|(_, auth, _)| auth).or_else(|| {
        let parameters =
            operations.iter().filter_map(|(operation, _)| description.parameters(operation).ok()).flatten();
        let is_credential = |parameter: &&Value| {
            parameter["in"] == "header" && scalar(&parameter["name"]).eq_ignore_ascii_case("authorization")
        };
        // With no scheme to use, look for a plain `Authorization` parameter. If there is none, there is no `auth`.
        let is_ever_required = parameters.filter(is_credential).map(|parameter| parameter["required"] == true).max()?;
        if !is_ever_required {
            notes.push("The API takes an optional Authorization header. Add `auth` to send one.".into());
            return None;
        }
        Some(Auth {
            header: Some("Authorization".into()),
            secret: Some(format!("${{{}}}", variable("API_KEY"))),
            ..Auth::default()
        })
    });
    if let Some(auth) = &auth {
        let variables = if auth.username.is_some() {
            format!("{} and {}", variable("USERNAME"), variable("PASSWORD"))
        } else {
            variable("API_KEY")
        };
        notes.push(format!(
            "The API takes a credential. Publishing reads it from {variables} in the environment; without one, remove `auth`."
        ));
    }
    let key = |(_, scheme): &(_, &Value)| {
        Some(ApiKey { name: scheme["name"].as_str()?.to_lowercase(), place: scheme["in"].as_str()?.to_lowercase() })
    };
    Security { auth, keys: schemes.iter().filter(|(_, scheme)| scheme["type"] == "apiKey").filter_map(key).collect() }
}

fn auth_of(scheme: &Value, variable: &impl Fn(&str) -> String) -> Option<Auth> {
    let placeholder = |what: &str| Some(format!("${{{}}}", variable(what)));
    let word = |field: &str| scheme[field].as_str().unwrap_or_default().to_lowercase();
    let name = scheme["name"].as_str().filter(|name| !name.contains("${")).map(str::to_owned);
    let secret = placeholder("API_KEY");
    let auth = match (word("type").as_str(), word("in").as_str(), word("scheme").as_str()) {
        ("apikey", "header", _) => Auth { header: name, secret, ..Auth::default() },
        ("apikey", "query", _) => Auth { query: name, secret, ..Auth::default() },
        ("apikey", "cookie", _) => {
            Auth { header: Some("Cookie".into()), secret: Some(format!("{}={}", name?, secret?)), ..Auth::default() }
        }
        ("basic", ..) | ("http", _, "basic") => {
            Auth { username: placeholder("USERNAME"), password: placeholder("PASSWORD"), ..Auth::default() }
        }
        ("http", _, "bearer") | ("oauth2" | "openidconnect", ..) => Auth { bearer: secret, ..Auth::default() },
        _ => return None,
    };
    auth.check().is_ok().then_some(auth)
}
