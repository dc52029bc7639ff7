//! Which finding each form and each failure belongs to.

use super::Event;
use super::state::State;
use crate::fuzz::finding::{Finding, Known};
use crate::fuzz::form::Form;
use crate::fuzz::identity;
use crate::fuzz::signature::Signature;
use crate::fuzz::steer::Avoided;

/// Whose a cause is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    /// An index into the campaign's findings.
    Finding(usize),
    /// An index into the earlier findings that it was given.
    Known(usize),
    /// Settings that the library doesn't accept.
    Rejected,
}

/// One form of a defect that has been found. A defect may have several.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Cause {
    pub owner: Owner,
    pub signature: Signature,
    pub avoided: Avoided,
    /// See [`Form::is_exact`].
    pub is_exact: bool,
}

impl State<'_> {
    /// Makes `finding` a new one, or puts it with the one that it is another form of.
    pub fn record(&mut self, earlier: Option<Owner>, form: Form, mut finding: Finding) -> Owner {
        let owner = earlier.unwrap_or(Owner::Finding(self.summary.findings.len()));
        let is_new_form = !self.forms.iter().any(|(_, old)| old.is_alike_and_unconfirmed(&form));
        match earlier {
            None => {
                (self.listener)(Event::Found(&finding));
                self.summary.findings.push(finding);
            }
            Some(Owner::Finding(index)) if self.is_simplest(owner, &form) => {
                let old = &mut self.summary.findings[index];
                finding.duplicates = old.duplicates;
                *old = finding;
                (self.listener)(Event::Simplified(index, old));
                // Only the simpler form may show that later findings are this defect too.
                for later in (index + 1..self.summary.findings.len()).rev() {
                    let its = Owner::Finding(later);
                    if self.is_simplest(its, &form)
                        && self.forms.iter().any(|it| it.0 == its && it.1.is_same(&form))
                    {
                        self.merge_findings(later, index);
                    }
                }
            }
            Some(Owner::Finding(index)) if is_new_form => {
                (self.listener)(Event::OtherForm(index, &finding));
            }
            _ => {}
        }
        self.forms.extend(is_new_form.then_some((owner, form)));
        owner
    }

    /// The finding that `form` is another form of. A fixed one that is back is news.
    pub fn owner_of(&self, form: &Form) -> Option<Owner> {
        // It may have been found on another backend, whose name is part of its id.
        let library = &self.config.target.name;
        let has_id = |old: &Known| {
            old.id == form.id
                || identity::id(library, old.symptom, &old.settings, &old.minimal) == form.id
        };
        if let Some(index) = self.campaign.known.iter().position(has_id) {
            let is_open = self.campaign.excuses(&self.campaign.known[index]);
            return is_open.then_some(Owner::Known(index));
        }
        self.forms.iter().find(|(_, old)| old.is_same(form)).map(|&(owner, _)| owner)
    }

    /// Whether `form` is the best that one of this campaign's findings has had.
    pub fn is_simplest(&self, owner: Owner, form: &Form) -> bool {
        let mut others = self.forms.iter().filter(|(its, old)| *its == owner && old.is_confirmed);
        matches!(owner, Owner::Finding(_))
            && form.is_confirmed
            && others.all(|(_, old)| form.order < old.order)
    }

    pub fn add_cause(&mut self, owner: Owner, signature: Signature, is_exact: bool) {
        let cause =
            Cause { owner, avoided: Avoided::defect(&signature.conditions), signature, is_exact };
        if !self.causes.contains(&cause) {
            self.causes = self.causes.iter().cloned().chain([cause]).collect();
        }
    }

    /// Takes the finding at `index` out of the summary, and counts it with the earlier one at `into`.
    fn merge_findings(&mut self, index: usize, into: usize) {
        let moved = |owner| match owner {
            Owner::Finding(own) if own == index => Owner::Finding(into),
            Owner::Finding(own) => Owner::Finding(own - usize::from(own > index)),
            other => other,
        };
        self.forms.iter_mut().for_each(|(owner, _)| *owner = moved(*owner));
        self.causes =
            self.causes.iter().map(|it| Cause { owner: moved(it.owner), ..it.clone() }).collect();
        let gone = self.summary.findings.remove(index);
        self.summary.findings[into].duplicates += 1 + gone.duplicates;
        (self.listener)(Event::Merged { index, into });
    }

    pub fn count_duplicate(&mut self, owner: Owner) {
        match owner {
            Owner::Finding(index) => self.summary.findings[index].duplicates += 1,
            Owner::Known(index) => self.summary.known[index].sightings += 1,
            Owner::Rejected => {}
        }
    }
}
