//! What a library owes a valid schedule.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Promise {
    Delivery,
    Bounds,
    ReceiveIsDone,
    SendIsDone,
    Order,
    /// A post comes after the work that was queued on the device before it.
    QueueOrder,
    BatchProgress,
    SecondWait,
    Completion,
    Collective,
}

/// How a library is held to a promise.
pub(crate) enum Basis {
    /// Where the library says so.
    Documented(&'static str),
    /// Why programs rely on it all the same.
    Convention(&'static str),
}

/// How many of a schedule's ops are batched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Batching {
    None,
    Some,
    All,
}

impl Promise {
    pub fn text(self) -> &'static str {
        match self {
            Self::Delivery => "A receive gets exactly the bytes of the send that it meets.",
            Self::Bounds => "A receive writes its own elements and nothing else.",
            Self::ReceiveIsDone => "Once a receive has been waited for, its data is in the buffer.",
            Self::SendIsDone => "Once a send has been waited for, its buffer may be used again.",
            Self::Order => {
                "Messages from one rank to another meet their receives in the order posted."
            }
            Self::QueueOrder => {
                "An op starts only after the work that was queued on the device before it."
            }
            Self::BatchProgress => {
                "The sends and receives of one batch progress together, in whatever order they are listed."
            }
            Self::SecondWait => "Waiting again for something that is done returns at once.",
            Self::Collective => {
                "A collective that all its members call alike completes, and gives each exactly its part of the data."
            }
            Self::Completion => "A send and a receive that match complete without an error.",
        }
    }
}
