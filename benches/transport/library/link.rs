//! One direction between two ranks: numbered frames go through a ring, as far as credits allow.
//! A message puts at most one frame on any link.

use std::collections::{BTreeMap, VecDeque};
use std::mem::{replace, take};

use p2pfuzz::schedule::plan::{Op, PostId};
use p2pfuzz::schedule::{Dtype, GroupId};

use super::{Buffer, Handle, Request};
use crate::bugs::Bug;

const SLOTS: usize = 8;
pub const SLOT_BYTES: usize = 4096;
/// What a slot holds besides its header.
pub const EAGER_BYTES: usize = SLOT_BYTES - 32;
/// The longest message that shares a frame.
const SMALL_BYTES: usize = 512;
const SEQUENCE_NUMBERS: u32 = 64;
/// After how many rounds of progress an offer counts as slow.
const SLOW_ROUNDS: u32 = 3;
/// How much payload a request to connect can carry.
const CONNECT_BYTES: usize = 196;
/// The size of the ring of pinned memory that payloads pass through at the receiver.
const BOUNCE_BYTES: usize = 16 << 10;

/// A frame's flags. An eager frame has neither.
pub const READY: u8 = 1;
pub const DONE: u8 = 2;

#[derive(Clone, Copy)]
pub struct Header {
    pub group: GroupId,
    pub tag: u32,
    pub dtype: Dtype,
    pub len: usize,
    /// Names an [`Offer`], from 1 on.
    pub cookie: u64,
}

#[derive(Default)]
pub struct Frame {
    pub flags: u8,
    sequence: u32,
    headers: Vec<Header>,
    /// The eager messages, each aligned for its dtype.
    payload: Vec<u8>,
    /// The post whose small messages may still join it.
    open_to: Option<u64>,
    /// Where its first message is read from when it enters the ring, if not before.
    pointer: Option<Buffer>,
    /// The cookie of a `DONE` that rides on it.
    pub done: Option<u64>,
}

impl Frame {
    /// Each message with its bytes.
    pub fn unpack(&self, bug: Option<Bug>) -> Vec<(Header, Vec<u8>)> {
        let (mut messages, mut at) = (Vec::new(), 0_usize);
        let count = self.headers.len();
        let count = if bug == Some(Bug::FrameCountWraps) { count % 16 } else { count };
        for &header in &self.headers[..count] {
            if bug != Some(Bug::UnpackOmitsPadding) {
                at = at.next_multiple_of(header.dtype.size() as usize);
            }
            let rest = self.payload.get(at..).unwrap_or_default();
            messages.push((header, rest[..header.len.min(rest.len())].to_vec()));
            at += header.len;
            if bug == Some(Bug::EmptyMessageEndsFrame) && header.len == 0 {
                break;
            }
        }
        messages
    }
}

/// A rendezvous send that waits for its `DONE`.
pub struct Offer {
    pub send: Request,
    /// Its registration, if it is read directly.
    pub key: Option<u64>,
    header: Header,
    rounds_waited: u32,
}

#[derive(Default)]
pub struct Link {
    bug: Option<Bug>,
    /// The frames that aren't in the ring yet.
    pub backlog: VecDeque<Frame>,
    ring: [Frame; SLOTS],
    written: usize,
    read: usize,
    credits: usize,
    next_sequence: u32,
    expected_sequence: u32,
    offers: BTreeMap<u64, Offer>,
    offers_made: u64,
    /// The elements and dtype that the copy engine was last set up for.
    descriptor: Option<(u64, Dtype)>,
    /// Whether this connection has carried a frame.
    is_established: bool,
    /// Where the next payload starts in the bounce ring.
    bounce_at: usize,
    /// The last tag, as the sender and the receiver remember it.
    sent_tag: Option<u32>,
    seen_tag: u32,
}

impl Link {
    pub fn new(bug: Option<Bug>) -> Self {
        let credits = if bug == Some(Bug::OneCreditTooMany) { SLOTS + 1 } else { SLOTS };
        Self { bug, credits, ..Self::default() }
    }

    /// Sets the copy engine up for `op`, unless it already is, and says how many bytes it moves.
    pub fn describe(&mut self, op: &Op) -> usize {
        let fits = |&(elements, dtype): &(u64, Dtype)| {
            elements == op.elements
                && (dtype == op.dtype || self.bug == Some(Bug::DescriptorKeepsDtype))
        };
        let (elements, dtype) = self.descriptor.filter(fits).unwrap_or((op.elements, op.dtype));
        self.descriptor = Some((elements, dtype));
        (elements * dtype.size()).min(op.extent.len) as usize
    }

    pub fn send_eager(&mut self, mut header: Header, bytes: &[u8], from: &Buffer, post: u64) {
        let open_to = (bytes.len() <= SMALL_BYTES).then_some(post);
        let last = match self.bug {
            Some(Bug::SmallMessageJoinsEarlierFrame) => {
                self.backlog.iter_mut().rfind(|frame| frame.open_to == open_to)
            }
            _ => self.backlog.back_mut(),
        };
        if let Some(frame) = last
            && open_to.is_some()
            && frame.open_to == open_to
        {
            let at = frame.payload.len().next_multiple_of(header.dtype.size() as usize);
            let end =
                if self.bug == Some(Bug::RoomCheckOmitsMessage) { at } else { at + bytes.len() };
            if end <= EAGER_BYTES {
                if self.bug == Some(Bug::FrameSharesFirstTag) {
                    header.tag = frame.headers[0].tag;
                }
                frame.headers.push(header);
                frame.payload.resize(at, 0);
                frame.payload.extend_from_slice(bytes);
                return;
            }
        }
        let (headers, payload) = (vec![header], bytes.to_vec());
        let must_wait = self.backlog.len() >= self.credits;
        let pointer =
            (must_wait && self.bug == Some(Bug::WaitingSendKeepsPointer)).then(|| from.clone());
        self.backlog.push_back(Frame { headers, payload, open_to, pointer, ..Frame::default() });
    }

    pub fn send_control(&mut self, flags: u8, header: Header) {
        if self.bug == Some(Bug::PiggybackOverwritesDone)
            && flags == DONE
            && let Some(frame) = self.backlog.back_mut().filter(|frame| frame.flags == 0)
        {
            frame.done = Some(header.cookie);
            return;
        }
        self.backlog.push_back(Frame { flags, headers: vec![header], ..Frame::default() });
    }

    pub fn offer(&mut self, header: Header, send: Request, key: Option<u64>) {
        let made = self.offers_made;
        let cookie = 1 + if self.bug == Some(Bug::CookieReusedTooSoon) { made % 4 } else { made };
        self.offers_made += 1;
        let header = Header { cookie, ..header };
        self.offers.insert(cookie, Offer { send, key, header, rounds_waited: 0 });
        self.send_control(READY, header);
    }

    /// Counts a round of progress, and says whether an offer was made again.
    pub fn repeat_slow_offers(&mut self) -> bool {
        self.offers.values_mut().for_each(|offer| offer.rounds_waited += 1);
        let slow = self.offers.values().filter(|offer| offer.rounds_waited == SLOW_ROUNDS);
        let headers: Vec<_> = slow.map(|offer| offer.header).collect();
        headers.iter().for_each(|&header| self.send_control(READY, header));
        !headers.is_empty()
    }

    pub fn has_offers(&self) -> bool {
        !self.offers.is_empty()
    }

    /// Lets the handle of `post` finish without its open offers.
    pub fn stop_waiting_for(&mut self, post: PostId) {
        for offer in self.offers.values_mut().filter(|offer| offer.send.op.post == post) {
            replace(&mut offer.send.handle, Handle::default().add()).complete();
        }
    }

    pub fn offered(&self, cookie: u64) -> Result<&Offer, &'static str> {
        self.offers.get(&cookie).ok_or("unknown cookie")
    }

    pub fn retire(&mut self, cookie: u64) -> Result<Offer, &'static str> {
        if self.bug == Some(Bug::DoneRetiresOldest) {
            return self.offers.pop_first().map(|(_, offer)| offer).ok_or("unknown cookie");
        }
        self.offers.remove(&cookie).ok_or("unknown cookie")
    }

    /// The next connection numbers its frames from 0.
    pub fn disconnect(&mut self) {
        self.next_sequence = 0;
        self.is_established = false;
        if self.bug != Some(Bug::ReconnectKeepsSequence) {
            self.expected_sequence = 0;
        }
        if self.bug == Some(Bug::DisconnectDropsOffers) {
            self.offers.clear();
        }
    }

    /// The sender fills the ring, and the receiver takes a frame out and returns its credit.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, &'static str> {
        self.fill_ring();
        if self.read == self.written {
            return Ok(None);
        }
        let slot = &mut self.ring[self.read % SLOTS];
        let (headers, payload) = (take(&mut slot.headers), take(&mut slot.payload));
        let mut frame = Frame { headers, payload, pointer: None, ..*slot };
        self.read += 1;
        if frame.sequence != self.expected_sequence {
            return Err("frame out of sequence");
        }
        self.expected_sequence += 1;
        if self.bug != Some(Bug::SequenceWrapsAtOneEnd) {
            self.expected_sequence %= SEQUENCE_NUMBERS;
        }
        self.restore_tags(&mut frame);
        self.bounce(&mut frame.payload);
        if self.bug == Some(Bug::EmptyFrameKeepsCredit)
            && frame.flags == 0
            && frame.payload.is_empty()
        {
            return Ok(Some(frame));
        }
        self.credits +=
            if self.bug == Some(Bug::CreditForEachMessage) { frame.headers.len() } else { 1 };
        Ok(Some(frame))
    }

    /// A tag that repeats the last message's doesn't travel, and the receiver fills it in.
    fn restore_tags(&mut self, frame: &mut Frame) {
        let is_message = frame.flags & DONE == 0;
        for header in &mut frame.headers {
            if is_message && self.sent_tag.replace(header.tag) == Some(header.tag) {
                header.tag = self.seen_tag;
            }
            if is_message || self.bug == Some(Bug::DoneOverwritesLastTag) {
                self.seen_tag = header.tag;
            }
        }
    }

    fn bounce(&mut self, payload: &mut Vec<u8>) {
        let before_end = BOUNCE_BYTES - self.bounce_at;
        self.bounce_at = (self.bounce_at + payload.len()) % BOUNCE_BYTES;
        if self.bug == Some(Bug::BounceCopyDoesNotWrap) {
            payload.truncate(before_end);
        }
    }

    fn fill_ring(&mut self) {
        while self.credits > 0
            && let Some(mut frame) = self.backlog.pop_front()
        {
            let slot = &mut self.ring[self.written % SLOTS];
            if self.bug == Some(Bug::SlotKeepsFlags) {
                frame.flags |= slot.flags;
            }
            if let Some(buffer) = frame.pointer.take() {
                frame.payload[..buffer.len].copy_from_slice(&buffer.bytes());
            }
            frame.payload.truncate(EAGER_BYTES);
            if self.bug == Some(Bug::ConnectRequestCutsFrame) && !self.is_established {
                frame.payload.truncate(CONNECT_BYTES);
            }
            self.is_established = true;
            *slot = Frame { sequence: self.next_sequence, ..frame };
            self.next_sequence = (self.next_sequence + 1) % SEQUENCE_NUMBERS;
            self.written += 1;
            self.credits -= 1;
        }
    }
}
