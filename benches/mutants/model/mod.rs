//! What a fault needs, worked out from its text and without the search.
//!
//! A schedule that fails has a message that meets the fault's conditions: the victim. A [`Query`]
//! says what must and must not hold of it. A [`Scene`] is a victim with the least around it that
//! makes those things true and lets the effect show. The cheapest scene gives the true minimum,
//! and a scene in which some condition doesn't hold proves that the fault can do without it.
//! No scene is believed until its [`Witness`] has failed on the simulator.
//!
//! It all rests on the rules of the `xccl` profile, and on schedules that get no warning: a batch
//! meets only a batch, and all its messages with one peer meet in one batch of that peer.

mod enumerate;
mod place;
mod query;
mod scene;
mod size;
mod text;
mod witness;

pub use query::Query;
use scene::Scene;
pub use size::Size;
pub use witness::Witness;

use p2pfuzz::schedule::Direction;
use p2pfuzz::sim::Profile;

/// The simulator's default.
pub const PROFILE: &Profile = Profile::XCCL;
/// As in the default campaign.
pub const MOST_RANKS: u32 = 4;

/// The two ends of a message. An array of two has an entry for each, in this order.
const ENDS: [Direction; 2] = [Direction::Send, Direction::Recv];
const SEND: usize = 0;
const RECV: usize = 1;

/// The schedules in which `query` holds and its effect shows, the smallest first.
pub fn witnesses(query: &Query) -> impl Iterator<Item = Result<Witness, String>> {
    let mut scenes: Vec<Scene> = enumerate::scenes(query);
    scenes.sort_by_cached_key(Scene::size);
    scenes.dedup();
    scenes.into_iter().map(|scene| Witness::prove(&scene, &query.fault))
}

/// The smallest of the [`witnesses`], if there is any.
pub fn smallest(query: &Query) -> Result<Option<Witness>, String> {
    witnesses(query).next().transpose()
}
