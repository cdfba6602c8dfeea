//! The parts of an API description that importing needs, read the same way from Swagger 2.0 and OpenAPI 3.

use serde_json::Value;
use url::Url;

use super::{Options, Skipped};
use crate::catalog::style::scalar;
use crate::error::{Error, Result};
use crate::text::percent_decoded;

const METHODS: [&str; 9] = ["get", "put", "post", "delete", "options", "head", "patch", "query", "trace"];
const REFERENCE_HOPS_MAX: usize = 32;

pub struct Description<'a> {
    pub root: &'a Value,
    pub is_swagger: bool,
}

pub struct Operation<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub fields: &'a Value,
    pub path_item: &'a Value,
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

impl<'a> Description<'a> {
    pub fn new(root: &'a Value) -> Result<Self> {
        // An unquoted version is read as a number.
        match (&*scalar(&root["swagger"]), &*scalar(&root["openapi"])) {
            ("2.0" | "2", _) => Ok(Self { root, is_swagger: true }),
            (_, version) if version.starts_with('3') => Ok(Self { root, is_swagger: false }),
            _ => Err(Error::invalid(
                "This is not a Swagger 2.0 or OpenAPI 3 description: it has no such `swagger` or `openapi` field.",
            )),
        }
    }

    /// What a `$ref` points to, or the value itself. Nothing outside the file is ever read.
    pub fn resolve(&self, mut value: &'a Value) -> Result<&'a Value, String> {
        for _ in 0..REFERENCE_HOPS_MAX {
            let Some(reference) = value["$ref"].as_str() else { return Ok(value) };
            let pointer = reference.strip_prefix('#').ok_or_else(|| {
                format!("it has an external $ref to `{reference}`, which is not followed; bundle the description into one file")
            })?;
            value = self
                .root
                .pointer(&percent_decoded(pointer))
                .ok_or_else(|| format!("its $ref `{reference}` points to nothing"))?;
        }
        Err("its $refs go in a circle".into())
    }

    pub fn operations(&self) -> (Vec<Operation<'a>>, Vec<Skipped>) {
        let mut operations = Vec::new();
        let mut skipped = Vec::new();
        for (path, item) in entries(&self.root["paths"]).filter(|(path, _)| !path.starts_with("x-")) {
            match self.resolve(item) {
                Ok(path_item) => {
                    let standard = entries(path_item)
                        .filter(|(method, _)| METHODS.iter().any(|known| known.eq_ignore_ascii_case(method)));
                    let all = standard.chain(entries(&path_item["additionalOperations"]));
                    operations.extend(all.map(|(method, fields)| Operation { method, path, fields, path_item }));
                }
                Err(reason) => skipped.push(Skipped { operation: path.clone(), reason }),
            }
        }
        (operations, skipped)
    }

    /// An operation's own parameters, and those of its path that it does not override.
    pub fn parameters(&self, operation: &Operation<'a>) -> Result<Vec<&'a Value>, String> {
        let mut parameters: Vec<&Value> = Vec::new();
        for parameter in list(&operation.path_item["parameters"]).iter().chain(list(&operation.fields["parameters"])) {
            let parameter = self.resolve(parameter)?;
            parameters.retain(|known| known["name"] != parameter["name"] || known["in"] != parameter["in"]);
            parameters.push(parameter);
        }
        Ok(parameters)
    }

    /// The absolute base URL of an operation, or of the whole API.
    pub fn server_url(
        &self,
        operation: Option<&Operation<'a>>,
        location: Option<&Url>,
        options: &Options,
    ) -> Option<String> {
        let absolute = |url: String| {
            let url = Url::options()
                .base_url(location)
                .parse(&url)
                .ok()
                .filter(|url| matches!(url.scheme(), "http" | "https"))?;
            Some(url.as_str().trim_end_matches('/').to_owned())
        };
        if self.is_swagger {
            let schemes = list(&self.root["schemes"]);
            let offers = |wanted| schemes.iter().any(|scheme| scalar(scheme).trim().eq_ignore_ascii_case(wanted));
            let only_http = offers("http") && !offers("https");
            let scheme =
                location.filter(|_| schemes.is_empty()).map_or(if only_http { "http" } else { "https" }, Url::scheme);
            let host = self.root["host"].as_str().map(|host| host.trim().trim_end_matches('/'));
            let host = host
                .map(|host| if host.contains("://") { host.into() } else { format!("{scheme}://{host}") })
                .unwrap_or_default();
            return absolute(format!("{host}/{}", scalar(&self.root["basePath"]).trim_start_matches('/')));
        }
        let levels =
            operation.into_iter().flat_map(|operation| [operation.fields, operation.path_item]).chain([self.root]);
        let Some(servers) = levels.map(|level| list(&level["servers"])).find(|servers| !servers.is_empty()) else {
            return absolute("/".into());
        };
        let urls = servers.iter().filter_map(|server| {
            let fill = |url: String, (name, variable): (&String, &Value)| {
                url.replace(
                    &format!("{{{name}}}"),
                    &options.variables.get(name).map_or_else(|| scalar(&variable["default"]), Into::into),
                )
            };
            Some(entries(&server["variables"]).fold(server["url"].as_str()?.to_owned(), fill))
                .filter(|url| !url.contains('{'))
                .and_then(absolute)
        });
        // Prefer the first HTTPS server, since a development server is often listed before the real one.
        urls.min_by_key(|url| !url.starts_with("https:"))
    }
}

impl<'a> Operation<'a> {
    pub fn id(&self) -> Option<&'a str> {
        self.fields["operationId"].as_str().filter(|id| id.contains(|letter: char| letter.is_ascii_alphanumeric()))
    }

    pub fn label(&self) -> String {
        format!("{} {}", self.method.to_uppercase(), self.path)
    }

    pub fn preferred_name(&self) -> String {
        self.id().map_or_else(|| format!("{} {}", self.method, self.path), str::to_owned)
    }

    pub fn tags(&self) -> Vec<&'a str> {
        list(&self.fields["tags"]).iter().filter_map(Value::as_str).collect()
    }
}
