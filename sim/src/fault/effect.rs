//! What a faulty backend does to a message.

/// What a faulty backend does to a message; see [`Effect::description`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Effect {
    Untouched,
    Zeros,
    Garbage,
    Scatter,
    Bitflip,
    Truncate,
    Overrun,
    Stale,
    Swap,
    Late,
    EarlySend,
    SkipWait,
    Serial,
    SerialRecv,
    Hang,
    Crash,
    Error,
}

impl Effect {
    /// Every effect.
    pub const ALL: &'static [Self] = &[
        Self::Untouched,
        Self::Zeros,
        Self::Garbage,
        Self::Scatter,
        Self::Bitflip,
        Self::Truncate,
        Self::Overrun,
        Self::Stale,
        Self::Swap,
        Self::Late,
        Self::EarlySend,
        Self::SkipWait,
        Self::Serial,
        Self::SerialRecv,
        Self::Hang,
        Self::Crash,
        Self::Error,
    ];

    /// Its name in a fault's text.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// What the faulty backend does, in one sentence.
    pub fn description(self) -> &'static str {
        self.words().1
    }

    /// The name of the symptom that it shows.
    pub fn symptom(self) -> &'static str {
        match self {
            Self::Scatter => "garbage",
            Self::Truncate => "truncated",
            Self::SkipWait => "zeros",
            Self::Stale | Self::Swap | Self::EarlySend => "wrong-message",
            Self::Serial | Self::SerialRecv => "hang",
            _ => self.name(),
        }
    }

    /// Whether it spoils data, and so skips empty messages.
    pub fn is_on_data(self) -> bool {
        !matches!(self, Self::Serial | Self::SerialRecv | Self::Hang | Self::Crash | Self::Error)
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Untouched => ("untouched", "Completes the receive and writes nothing"),
            Self::Zeros => ("zeros", "Delivers zeros"),
            Self::Garbage => ("garbage", "Delivers bytes from nowhere"),
            Self::Scatter => ("scatter", "Spoils a few elements, far apart"),
            Self::Bitflip => ("bitflip", "Changes one bit"),
            Self::Truncate => ("truncate", "Leaves out the last half of the bytes, rounded down"),
            Self::Overrun => ("overrun", "Writes one element past the end"),
            Self::Stale => {
                ("stale", "Delivers the channel's previous message again, if there is one")
            }
            Self::Swap => (
                "swap",
                "Lets it trade places with the channel's next message, when their sizes are equal \
                 and both sends are posted and unwaited",
            ),
            Self::Late => ("late", "Reports the receive done before the data lands"),
            Self::EarlySend => (
                "early-send",
                "Reports the send done at once, and reads its buffer when the receive starts",
            ),
            Self::SkipWait => (
                "skip-wait",
                "Starts it without the events and streams that its stream has waited for since its \
                 previous post",
            ),
            Self::Serial => {
                ("serial", "Holds back the ops listed after it in its batch, at both ends")
            }
            Self::SerialRecv => {
                ("serial-recv", "Holds back the ops listed after it in the receiver's batch")
            }
            Self::Hang => ("hang", "Never completes"),
            Self::Crash => ("crash", "Kills the receiving rank"),
            Self::Error => ("error", "Returns an error to the receiving rank"),
        }
    }
}

/// The effects that one message suffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Effects(u32);

impl Effects {
    pub fn insert(&mut self, effect: Effect) {
        self.0 |= 1 << effect as u32;
    }

    pub fn has(self, effect: Effect) -> bool {
        self.0 & (1 << effect as u32) != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}
