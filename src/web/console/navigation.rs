//! The links beside every page.

use super::visit::Visit;
use crate::auth::Permission;
use crate::config::Signup;
use crate::operations::Principal;

/// With whether it leads to the current page.
type Link = (&'static str, &'static str, bool);

pub struct Navigation {
    /// Each with its heading.
    pub groups: Vec<(&'static str, Vec<Link>)>,
    /// The account and the person, if someone is signed in.
    pub who: Option<(String, String)>,
}

pub fn of(visit: &Visit) -> Navigation {
    let mut groups = vec![("", vec![("/", "Catalog")])];
    let who = match &visit.caller.principal {
        Principal::Operator { actor } => {
            groups.push((
                "Operate",
                vec![
                    ("/hub", "Hub"),
                    ("/accounts", "Accounts"),
                    ("/reviews", "Reviews"),
                    ("/services", "Services"),
                    ("/payouts", "Payouts"),
                ],
            ));
            groups.push((
                "Books",
                vec![
                    ("/charges", "Charges"),
                    ("/statements", "Statements"),
                    ("/changes", "Changes"),
                    ("/team", "Team"),
                    ("/password", "Password"),
                ],
            ));
            Some(("Operator".into(), actor.clone()))
        }
        Principal::Member { account, actor, .. } => {
            groups.push((
                "Buy",
                vec![
                    ("/account", "Overview"),
                    ("/tokens", "Pay tokens"),
                    ("/charges", "Charges"),
                    ("/approvals", "Approvals"),
                ],
            ));
            groups.push(("Sell", vec![("/services", "Services"), ("/sales", "Sales"), ("/payouts", "Payouts")]));
            let team = visit.may(Permission::Govern).then_some(("/team", "Team and keys"));
            groups.push((
                "Account",
                [("/statements", "Statements"), ("/changes", "Changes")]
                    .into_iter()
                    .chain(team)
                    .chain([("/password", "Password")])
                    .collect(),
            ));
            Some((account.to_string(), actor.clone()))
        }
        _ => {
            groups[0].1.push(("/sign-in", "Sign in"));
            groups[0].1.extend((visit.site.settings.signup == Signup::Open).then_some(("/sign-up", "Sign up")));
            None
        }
    };
    let section = match visit.path.split('/').nth(1).unwrap_or_default() {
        "catalog" => "",
        "publish" => "services",
        other => other,
    };
    let marked = |(heading, links): (_, Vec<(&'static str, _)>)| {
        (heading, links.into_iter().map(|(path, text)| (path, text, &path[1..] == section)).collect())
    };
    Navigation { groups: groups.into_iter().map(marked).collect(), who }
}
