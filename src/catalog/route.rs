//! Path templates, and which one a concrete path belongs to.

use crate::text::percent_decoded;

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Literal(String),
    Placeholder(String),
}

#[derive(Clone, Debug, Default)]
pub struct Template {
    pub segments: Vec<Vec<Part>>,
    /// Query pairs that every call carries.
    pub fixed_query: Vec<(String, String)>,
}

/// How closely a template fits a request. The greater fit wins, and the fields are compared in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fit {
    /// One bit for each segment, set if it has no placeholder. The leftmost segment is the highest bit.
    literal_segments: u64,
    /// The length of all the literal text in the path.
    literal_bytes: usize,
    /// Zero if the hub would have to add some of the fixed query. Otherwise one more than the number of its pairs.
    fixed_query_rank: usize,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (path, query) = text.split_once('?').unwrap_or((text, ""));
        let Some(path) = path.strip_prefix('/') else { return Err("it must start with `/`".into()) };
        if text.contains(['#', '\\']) || text.contains(char::is_control) || path.split('/').any(is_dots) {
            return Err("it may not hold `#`, `\\`, control characters, or `.` and `..` segments".into());
        }
        if query.contains('{') {
            return Err("a query takes no placeholders; arguments go there by themselves".into());
        }
        let segments = path.split('/').map(parse_segment).collect::<Result<_, _>>()?;
        Ok(Self { segments, fixed_query: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect() })
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.segments
            .iter()
            .flatten()
            .filter_map(|part| if let Part::Placeholder(name) = part { Some(name.as_str()) } else { None })
    }

    /// The value of each placeholder, in order, if the decoded `segments` fit. Letter case is ignored, as many servers
    /// ignore it.
    pub fn capture<'a>(&self, segments: &[&'a str]) -> Option<Vec<&'a str>> {
        let mut values = Vec::new();
        let fits = segments.len() == self.segments.len()
            && self
                .segments
                .iter()
                .zip(segments)
                .all(|(parts, text)| capture_segment(parts, text, &mut values).is_some());
        fits.then_some(values)
    }

    /// Whether the paths of `other` fit this template too.
    pub fn covers(&self, other: &Self) -> bool {
        let text = |part: &Part| if let Part::Literal(text) = part { text.clone() } else { "{}".into() };
        let sample: Vec<String> = other.segments.iter().map(|parts| parts.iter().map(text).collect()).collect();
        self.fit(&sample.iter().map(String::as_str).collect::<Vec<_>>(), &other.fixed_query).is_some()
    }

    pub fn fit(&self, segments: &[&str], query: &[(String, String)]) -> Option<Fit> {
        self.capture(segments)?;
        let contradicts =
            |(name, value): &(String, String)| query.iter().any(|(sent, other)| sent == name && other != value);
        if self.fixed_query.iter().any(contradicts) {
            return None;
        }
        let is_literal = |parts: &Vec<Part>| parts.iter().all(|part| matches!(part, Part::Literal(_)));
        let literal_segments =
            self.segments.iter().take(64).fold(0, |bits, parts| bits << 1 | u64::from(is_literal(parts)));
        let literal_bytes =
            self.segments.iter().flatten().map(|part| if let Part::Literal(text) = part { text.len() } else { 0 });
        // Best is a template whose fixed query was sent in full, then one with no fixed query, then one whose fixed
        // query the hub would have to add.
        let all_sent = self.fixed_query.iter().all(|pair| query.contains(pair));
        let fixed_query_rank = if all_sent { 1 + self.fixed_query.len() } else { 0 };
        Some(Fit { literal_segments, literal_bytes: literal_bytes.sum(), fixed_query_rank })
    }
}

fn parse_segment(mut text: &str) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    while !text.is_empty() {
        let (literal, rest) = text.split_at(text.find('{').unwrap_or(text.len()));
        if !literal.is_empty() {
            parts.push(Part::Literal(percent_decoded(literal)));
        }
        let Some(rest) = rest.strip_prefix('{') else { break };
        let (name, rest) =
            rest.split_once('}').filter(|(name, _)| !name.is_empty()).ok_or("a `{` is not closed, or has no name")?;
        parts.push(Part::Placeholder(name.into()));
        text = rest;
    }
    Ok(parts)
}

fn capture_segment<'a>(parts: &[Part], mut text: &'a str, values: &mut Vec<&'a str>) -> Option<()> {
    for (index, part) in parts.iter().enumerate() {
        let length = match (part, &parts[index + 1..]) {
            (Part::Literal(literal), _) => {
                text.get(..literal.len()).filter(|start| start.eq_ignore_ascii_case(literal))?.len()
            }
            (_, []) => text.len(),
            (_, [Part::Literal(suffix)]) => text.len().checked_sub(suffix.len())?,
            (_, [Part::Literal(next), ..]) => text.find(next.as_str())?,
            (_, [Part::Placeholder(_), ..]) => text.chars().next()?.len_utf8(),
        };
        let (taken, rest) = text.split_at_checked(length).filter(|_| length > 0)?;
        if matches!(part, Part::Placeholder(_)) {
            values.push(taken);
        }
        text = rest;
    }
    text.is_empty().then_some(())
}

/// Whether a segment is `.` or `..`, or would be on a server that percent-decodes it again or drops a `;parameter`.
pub fn is_dots(segment: &str) -> bool {
    segment.starts_with(['.', '%'])
        && matches!(percent_decoded(segment).split(';').next().map(str::trim), Some("." | ".."))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(text: &str) -> Template {
        Template::parse(text).unwrap()
    }

    #[test]
    fn placeholders_are_captured_and_letter_case_is_ignored() {
        let report = template("/reports/{year}-{month}.csv");
        assert_eq!(report.capture(&["Reports", "2027-01.csv"]), Some(vec!["2027", "01"]));
        assert_eq!(report.capture(&["reports", "2027-01.pdf"]), None);
    }

    #[test]
    fn a_literal_segment_further_left_fits_better() {
        let fit = |text: &str| template(text).fit(&["a", "long"], &[]).unwrap();
        assert!(fit("/a/long") > fit("/a/{second}"));
        assert!(fit("/a/{second}") > fit("/{first}/long"));
    }

    #[test]
    fn a_fixed_query_fits_best_when_it_was_sent() {
        let query = [("units".to_owned(), "si".to_owned())];
        let fit = |text: &str| template(text).fit(&["a"], &query);
        assert!(fit("/a?units=si") > fit("/a"));
        assert!(fit("/a") > fit("/a?lang=en"));
        assert!(fit("/a?lang=en").is_some());
        assert!(fit("/a?units=us").is_none());
    }

    #[test]
    fn dot_segments_are_found_in_every_spelling() {
        for segment in [".", "..", "%2e%2E", "..;x=1"] {
            assert!(is_dots(segment), "{segment}");
        }
        assert!(!is_dots(".well-known"));
    }
}
